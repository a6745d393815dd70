"""What the commands return. `--json` prints these, field for field."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

SCHEMA_VERSION = 1

Verdict = Literal["owned", "no-evidence", "inconclusive"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Result(Record):
    schema_version: int = SCHEMA_VERSION

    @property
    def exit_code(self) -> int:
        return 0


class PhaseRecord(Record):
    name: str
    steps: int
    seconds: float
    curve: list[dict[str, float]]


class Check(Record):
    """One condition for a protection to count as taken."""

    name: str
    passed: bool
    detail: str


class TrainAccuracy(Record):
    allowed: float
    blocked: float | None
    baseline: float


class TrainResult(Result):
    model: Path
    key: Path | None
    claim: Path | None
    private: Path
    task: str
    method: str
    backbone: str
    size: int
    seconds: float
    accuracy: TrainAccuracy
    took: bool | None
    """Whether every check passed. None where no protection was asked for."""
    checks: list[Check]

    @property
    def exit_code(self) -> int:
        return 3 if self.took is False else 0


class VerifyAccuracy(Record):
    clean: float
    patched: float


class ClaimCheck(Record):
    """Present only where the key opened the claim."""

    file: Path
    commitment: str
    same_tensors: bool


class VerifyResult(Result):
    verdict: Verdict
    reason: str
    p_value: float | None
    effect: float | None
    queries: int
    accuracy: VerifyAccuracy
    images: int
    """How many images the accuracies were measured on."""
    claim: ClaimCheck | None = None

    @property
    def exit_code(self) -> int:
        return {"owned": 0, "no-evidence": 3, "inconclusive": 4}[self.verdict]


class EvaluateAccuracy(Record):
    top1: float


class EvaluateResult(Result):
    accuracy: EvaluateAccuracy
    images: int
    skipped_classes: list[str]
    """The data's classes that the model does not have. Their images are not scored."""
    patched: bool


class KeygenResult(Result):
    key: Path
    purpose: str
    patch: int
    size: int
    preview: Path | None


class DemoResult(Result):
    out: Path
    seconds: float
    marked: TrainResult
    unmarked: TrainResult
    verify_marked: VerifyResult
    verify_unmarked: VerifyResult

    @property
    def exit_code(self) -> int:
        return 0 if (self.verify_marked.verdict, self.verify_unmarked.verdict) == ("owned", "no-evidence") else 3
