"""`run.json`: what a training run did. This is its only reader, for the records of every release."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, field_validator, model_validator

from ntlguard.core.config.settings import Settings, StyleOperation
from ntlguard.core.files import parse_document, read_small, write_json
from ntlguard.core.results.base import Record
from ntlguard.core.results.training import PhaseRecord, RunResult
from ntlguard.core.spec import ModelSpec

FORMAT_VERSION = 1


class DataRecord(Record):
    name: str
    classes: tuple[str, ...]
    train: int
    test: int


class RuntimeRecord(Record):
    device: str
    bf16: bool
    channels_last: bool


class RunRecord(Record):
    """A field with a default is one that early releases did not write."""

    model_config = ConfigDict(extra="allow")  # A protection may record more than its pool.

    format_version: Literal[1] = 1
    finished: str
    result: RunResult
    task: str
    """The protection's name in `PROTECTIONS`."""
    data: dict[str, DataRecord]
    """By role: `source`, `source2` and so on, then `target`."""
    preset: str | None = None
    settings: Settings
    """Those that the record lacks take their defaults, and those that this release lacks are ignored."""
    pool: list[StyleOperation] | None = None
    """The members of the style pool that the run drew. None: it used no pool."""
    model: ModelSpec | None = None
    tensor_digest: str | None = None
    inputs: str | None = None
    """The digest of the run's data, key and start, for `--resume`."""
    runtime: RuntimeRecord
    versions: dict[str, str]
    phases: list[PhaseRecord]

    @model_validator(mode="before")
    @classmethod
    def _with_task(cls, fields: Any) -> Any:
        """Releases 0.1.0 and 0.2.0 named the protection only through the result."""
        if not isinstance(fields, dict) or "task" in fields or not isinstance(result := fields.get("result"), dict):
            return fields
        task = result.get("task", "lock" if "domain" in result else "adapt")
        if task == "ownership":
            task = "keyed" if result.get("claim") else "grid"
        return {**fields, "task": task}

    @field_validator("settings", mode="before")
    @classmethod
    def _known_settings(cls, settings: Any) -> Settings:
        return Settings.model_validate(settings, extra="ignore")

    @field_validator("data")
    @classmethod
    def _with_source(cls, data: dict[str, DataRecord]) -> dict[str, DataRecord]:
        if "source" not in data:
            raise ValueError("it names no source")
        return data

    @classmethod
    def read(cls, path: Path, remedy: str) -> "RunRecord":
        content = read_small(path, "run record", remedy)
        return parse_document(content, cls, path=path, kind="run record", newest=FORMAT_VERSION, remedy=remedy)

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json", exclude=None if self.pool else {"pool"}), private=True)

    def is_of(self, spec: ModelSpec, digest: str) -> bool:
        """Whether nothing in it speaks against its being this model's."""
        return self.tensor_digest in (None, digest) and self.model in (None, spec)
