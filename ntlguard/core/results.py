"""What the commands return. `--json` prints these, field for field."""

from pathlib import Path
from typing import Any, Literal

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
    report: Path | None = None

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
    report: Path | None = None

    @property
    def exit_code(self) -> int:
        return 0 if self.took else 3


class AdaptAccuracy(Record):
    target: float | None
    """None where the target has no held-out labels."""
    before: float | None
    """On the target, before the model saw any of its images."""
    sources: dict[str, float]


class Divergence(Record):
    """The proxy H-divergence between the sources' features and the target's, from 0 to 2."""

    before: float
    after: float


class AdaptResult(Result):
    model: Path
    private: Path
    method: str
    backbone: str
    size: int
    target: str
    target_labels: bool
    direction: str | None
    """The domain that NCI drew the others to."""
    standalone: dict[str, float]
    """Each domain's validation accuracy alone, where that chose the direction."""
    soup: int
    accuracy: AdaptAccuracy
    divergence: Divergence
    seconds: float
    warnings: list[str] = []
    report: Path | None = None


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
    report: Path | None = None

    @property
    def exit_code(self) -> int:
        return {"owned": 0, "no-evidence": 3, "inconclusive": 4}[self.verdict]


class Budget(Record):
    """What an attack needs, beside the model."""

    labelled_images: int = 0
    unlabelled_images: int = 0
    stamped_images: int = 0
    """Unlabelled images that a licensee has stamped."""
    steps: int = 0
    """Gradient steps, for one attempt."""

    @property
    def needs(self) -> str:
        amounts = {
            "labelled images": self.labelled_images,
            "unlabelled images": self.unlabelled_images,
            "images that a licensee stamped": self.stamped_images,
        }
        images = " and ".join(f"{count:,} {kind}" for kind, count in amounts.items() if count) or "no data"
        return f"{images} and {f'{self.steps:,} steps of' if self.steps else 'no'} training"


class Finding(Record):
    """A model after an attack, on held-out images. A mark has a verdict; anything else has `recovered`."""

    outcome: Literal["held", "broken", "ruined"]
    """`ruined`: the mark is gone, but so is the model's use."""
    clean_accuracy: float
    clean_cost: float
    verdict: Verdict | None = None
    p_value: float | None = None
    effect: float | None = None
    recovered: float | None = None
    without_model: float | None = None
    """What the same budget buys with no stolen model."""

    @property
    def summary(self) -> str:
        seen = f"{self.verdict}, p = {self.p_value:.0e}" if self.verdict else f"{self.recovered:.1%} where blocked"
        return f"{self.outcome} ({seen}; clean accuracy {self.clean_accuracy:.1%})"


class Attempt(Record):
    """One setting of an attack, on the validation images that choose among them."""

    setting: str
    accuracy: float
    verdict: Verdict | None = None
    """Estimated from a ninth of the controls."""


class _Named(Record):
    name: str
    attack: str
    """What `--attack` calls it."""
    title: str
    survived: bool


class AttackResult(Finding, Budget, _Named):
    setting: str
    attempts: list[Attempt]
    seconds: float


class AuditResult(Result):
    suite: str
    quick: bool
    model: Path
    protection: str
    data: str
    target: str | None
    headline: str
    cheapest: str | None
    """The name of the cheapest attack that worked."""
    before: Finding
    attacks: list[AttackResult]
    skipped: dict[str, str]
    warnings: list[str]
    max_cost: float
    max_recovered: float | None
    images: int
    settings: dict[str, Any]
    seconds: float
    report: Path | None = None

    @property
    def exit_code(self) -> int:
        return 0 if self.before.outcome == "held" else 3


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
