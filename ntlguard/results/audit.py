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
