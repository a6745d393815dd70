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
    least_likely: float | None = None
    """How often a blocked image's least likely class is its true one. Only for restrictions."""


class OtherDomain(Record):
    """A report on `--against` data, over the classes that it shares with the model."""

    data: str
    images: int
    chance: float
    baseline: float
    """The unprotected model's accuracy there."""
    least_likely: float


class AgainstAccuracy(OtherDomain):
    accuracy: float


class AgainstLock(OtherDomain):
    """Here `least_likely` is the higher of the stamped and the unstamped figure."""

    stamped: float
    unstamped: float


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
    against: dict[str, AgainstAccuracy] = {}
    warnings: list[str] = []
    """Doubts about how the `--init` model was described."""

    @property
    def exit_code(self) -> int:
        return 3 if self.took is False else 0


class LockAccuracy(Record):
    stamped: float
    unstamped: float
    wrong_key_median: float
    wrong_key_max: float
    baseline: float
    least_likely: float
    """How often an unstamped image's least likely class is its true one."""
    chance: float


class HandledAccuracy(Record):
    """A licensee's accuracy where the image is handled after it was stamped."""

    jpeg_90: float
    jpeg_75: float
    resize: float
    shift: float


class AuthorizeResult(Result):
    model: Path
    key: Path
    private: Path
    domain: str
    method: str
    backbone: str
    size: int
    patch: int
    seconds: float
    accuracy: LockAccuracy
    against: dict[str, AgainstLock]
    handling: HandledAccuracy
    took: bool
    checks: list[Check]
    warnings: list[str] = []

    @property
    def exit_code(self) -> int:
        return 0 if self.took else 3


class VerifyAccuracy(Record):
    clean: float
    patched: float


class ClaimCheck(Record):
    """Present only where the key opened the claim."""

    file: Path
    commitment: str
    same_tensors: bool | None
    """None where the suspect's tensors cannot be seen."""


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
    missing: int = 0
    """How many queries got no answer."""

    @property
    def exit_code(self) -> int:
        return {"owned": 0, "no-evidence": 3, "inconclusive": 4}[self.verdict]


class ChallengeResult(Result):
    out: Path
    folder: Path
    answers: Path
    manifest: Path
    queries: int
    size: int


class EvaluateAccuracy(Record):
    top1: float


class EvaluateResult(Result):
    accuracy: EvaluateAccuracy
    images: int
    skipped_classes: list[str]
    """The data's classes that the model does not have. Their images are not scored."""
    patched: bool
    """Whether a key's marks or its stamp were added."""
    stamped: bool = False


class Prediction(Record):
    file: Path
    label: str


class PredictResult(Result):
    predictions: list[Prediction]
    stamped: bool


class StampedFile(Record):
    file: Path
    stamped: Path


class StampResult(Result):
    out: Path
    size: int
    images: int
    files: list[StampedFile]


class ExportCheck(Record):
    images: int
    same_labels: int
    largest_difference: float
    """Between the export's logits and the model's."""


class ExportResult(Result):
    out: Path
    format: str
    files: list[Path]
    check: ExportCheck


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
    locked: AuthorizeResult | None = None

    @property
    def exit_code(self) -> int:
        verdicts = self.verify_marked.verdict, self.verify_unmarked.verdict
        return 0 if verdicts == ("owned", "no-evidence") and (self.locked is None or self.locked.took) else 3
