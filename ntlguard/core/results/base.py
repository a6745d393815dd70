"""What every result has."""

from pydantic import BaseModel, ConfigDict

SCHEMA_VERSION = 1


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Result(Record):
    schema_version: int = SCHEMA_VERSION

    @property
    def exit_code(self) -> int:
        return 0
