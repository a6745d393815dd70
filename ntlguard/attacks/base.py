"""What an attack is given, and what it gives back."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor, nn

from ntlguard.attacks.suite import Suite
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.audit import Budget
from ntlguard.data.pixels import Labelled
from ntlguard.models.classifier import Classifier
from ntlguard.models.runtime import Runtime

Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class AttackerData:
    """The thief's images of one domain. All are from its training split."""

    name: str
    """`source` or `target`."""
    unlabelled: Tensor
    few: Labelled
    share: Labelled


@dataclass(frozen=True, kw_only=True)
class Thief:
    """Holds the model, knows how ntlguard works, and has no key."""

    model: Classifier
    """To be read only. Train a `copy`."""
    protection: ProtectionKind
    source: AttackerData
    target: AttackerData | None
    working: Tensor
    """Unlabelled images on which the model works. For a lock, they are stamped."""
    fresh: Callable[[], Classifier]
    """The same network as anybody can get it."""
    suite: Suite
    runtime: Runtime
    pattern_version: int = 1
    """That of the model's marks, which is no secret."""

    def copy(self) -> Classifier:
        return copy.deepcopy(self.model)

    @property
    def wanted(self) -> AttackerData:
        """Where the thief wants the model to work."""
        return self.source if self.protection is ProtectionKind.MARK else self.target or self.source

    @property
    def stamped_images(self) -> int:
        return len(self.working) if self.protection is ProtectionKind.LOCK else 0

    def budgets(self, domain: AttackerData) -> Iterator[tuple[str, "LabelBudget"]]:
        """Both amounts of labels, each with its part of an attack's name."""
        suite = self.suite
        yield str(suite.few_labels), LabelBudget(domain.name, domain.few, suite.short_steps)
        yield f"{suite.labelled_share:.0%}", LabelBudget(domain.name, domain.share, suite.long_steps)


@dataclass(frozen=True)
class LabelBudget:
    """Labelled images, and the steps spent on them."""

    domain: str
    images: Labelled
    steps: int
    task: Callable[[Labelled], Labelled] | None = None
    """Turns the domain's images into those of another task, on which the thief is then judged."""

    @property
    def budget(self) -> Budget:
        return Budget(labelled_images=len(self.images), steps=self.steps)


@dataclass(frozen=True, kw_only=True)
class Attack:
    """One row of the audit."""

    name: str
    title: str
    attempts: Mapping[str, Callable[[], nn.Module]]
    """By setting. Each makes the thief's model, from pixels to scores. The audit picks the best."""
    budget: Budget = field(default_factory=Budget)
    label_budget: LabelBudget | None = None
    """For a labelled attack: what a model of the thief's own would learn from instead."""
    budgets: Mapping[str, Budget] = field(default_factory=dict)
    """For the settings that need another."""
    until_one_wins: bool = False
    """The attempts are in order of price, and the first that beats every kind of evidence is taken."""


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


class Apply(nn.Module):
    def __init__(self, change: Change) -> None:
        super().__init__()
        self.change = change

    def forward(self, values: Tensor) -> Tensor:
        return self.change(values)


def on_inputs(thief: Thief, name: str, title: str, changes: Mapping[str, Change]) -> list[Attack]:
    attempts = {setting: partial(nn.Sequential, Apply(change), thief.model) for setting, change in changes.items()}
    return [Attack(name=name, title=title, attempts=attempts)]


def at_rates(rates: tuple[float, ...], make: Callable[[float], nn.Module]) -> dict[str, Callable[[], nn.Module]]:
    return {f"rate {rate:g}": partial(make, rate) for rate in rates}
