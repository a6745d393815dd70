"""What `audit` returns."""

from pathlib import Path
from typing import Any, Literal

from ntlguard.results.base import Record, Result
from ntlguard.results.verification import Verdict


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

    @property
    def price(self) -> tuple[int, ...]:
        """Stamped images are dearest, then labels, then gradient steps, then unlabelled images."""
        return self.stamped_images > 0, self.labelled_images, self.steps, self.unlabelled_images


class Verdicts(Record):
    """What `verify` says of a mark, by what the thief gives away."""

    weights: Verdict
    """The thief publishes the file."""
    scores: Verdict
    labels: Verdict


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
    verdicts: Verdicts | None = None
    """For a mark. The fields above are about labels alone."""
    z: dict[str, float] = {}
    """Of the `weights` and `scores` evidence."""
    usable: bool | None = None
    """For a mark: whether the attack cost the thief no more than `max_cost`."""

    def escapes(self, access: str) -> bool:
        return bool(self.verdicts and self.usable and getattr(self.verdicts, access) != "owned")

    @property
    def summary(self) -> str:
        if self.z and self.verdicts:
            listed = ", ".join(f"{access} {verdict}" for access, verdict in self.verdicts)
            return f"{listed} (clean accuracy {self.clean_accuracy:.1%})"
        seen = f"{self.verdict}, p = {self.p_value:.0e}" if self.verdict else f"{self.recovered:.1%} where blocked"
        return f"{self.outcome} ({seen}; clean accuracy {self.clean_accuracy:.1%})"


class Attempt(Record):
    """One setting of an attack, on the validation images that choose among them."""

    setting: str
    accuracy: float
    verdict: Verdict | None = None
    """Estimated from a ninth of the controls."""
    verdicts: Verdicts | None = None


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


class ByAccess(Record):
    headline: str
    cheapest: str | None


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
    based_on: str = "standard-v1"
    """The suite, also where `suite` is `custom`."""
    evidence: list[str] = []
    """The kinds that a mark's claim lists."""
    by_access: dict[str, ByAccess] = {}
    """With `weights` evidence: `headline` and `cheapest` for each of the `verdicts`."""

    @property
    def exit_code(self) -> int:
        if self.before.verdicts and self.evidence and "patches" not in self.evidence:
            return 0 if self.before.verdicts.weights == "owned" else 3
        return 0 if self.before.outcome == "held" else 3
