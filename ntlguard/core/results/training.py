"""What `train`, `authorize` and `adapt` return."""

from pathlib import Path

from ntlguard.core.results.base import Record, Result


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


class BalancedAccuracy(Record):
    """The mean over the classes of each class's accuracy. The checks go by these."""

    allowed: float
    blocked: float | None
    baseline: float
    chance: float
    """One over the number of classes that have held-out images."""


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
    report: Path | None = None
    balanced: BalancedAccuracy | None = None
    """None in the records of releases before 0.5.0."""
    evidence: list[str] = []
    """The kinds that a mark's claim lists. Empty in the records of releases before 0.6.0."""
    left_out: dict[str, str] = {}
    changed_answers: float | None = None
    """The share of answers that the `weights` and `scores` noise changed."""
    advice: list[str] = []
    """What to change, if it did not take."""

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
    balanced: BalancedAccuracy | None = None
    advice: list[str] = []
    """What to change, if it did not take."""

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


class Spread(Record):
    """Over how many classes the answers on the target's training images spread, as their perplexity."""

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
    spread: Spread | None = None
    """None in the records of runs that did not measure it."""
    collapsed: bool = False
    """Whether that spread fell so far that the model from before was kept."""
    seconds: float
    warnings: list[str] = []
    report: Path | None = None


RunResult = TrainResult | AuthorizeResult | AdaptResult
