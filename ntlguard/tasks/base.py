"""What every task provides. On its own, `Task` is the task of an unprotected model."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ntlguard.augment.handling import handle
from ntlguard.augment.pixels import Labelled, prepare
from ntlguard.core.results import AgainstAccuracy, Check, TrainAccuracy
from ntlguard.core.settings import Schedule, Settings
from ntlguard.data.dataset import Dataset, HeldOut
from ntlguard.models.evaluation import Predictor, accuracy, chance
from ntlguard.ownership.statistics import Evidence
from ntlguard.tasks import checks
from ntlguard.tasks.feed import Feed, Supply
from ntlguard.training.checkpoint import under, within
from ntlguard.training.phases import Batch, Rehearsal


def boost(schedule: Schedule, elapsed: float) -> float:
    """A faint patch gives almost no gradient until the network has found it, so it starts this much stronger."""
    return 1 + (schedule.patch_boost - 1) * max(0, 1 - 2 * elapsed)


@dataclass(frozen=True, kw_only=True)
class Subjects:
    """What is measured after training."""

    model: Predictor
    baseline: Predictor
    least_likely: Predictor
    """The model's lowest-scoring class. A model that only pushes the true class down gives it away here."""


@dataclass(frozen=True)
class Outcome:
    accuracy: TrainAccuracy
    checks: list[Check]


class Task:
    name = "none"
    hides_class = False
    """Whether a blocked image's class is meant to stay unreadable, and not only to be missed."""
    evidence: Evidence | None = None
    """After `assess`: the ownership test, where the task has one."""

    def __init__(self, source: Dataset, settings: Settings, device: torch.device) -> None:
        self.settings = settings
        self.source = Feed(source.train, settings, device)
        self.test: Labelled = prepare(source.test, settings.size)

    @property
    def images(self) -> int:
        return len(self.source)

    def draw(self, schedule: Schedule, step: int, steps: int) -> Batch:
        settings, hardening, elapsed = self.settings, self.settings.hardening, step / steps
        hardened = hardening.start is not None and step >= hardening.start
        # Both streams are handled alike, or the handling itself would tell them apart.
        batch = self.compose(schedule, elapsed)
        allowed, blocked = batch.split(handle(batch.joined(), settings.augment, hardening if hardened else None))
        rehearse = partial(self.rehearsal, schedule, elapsed) if hardened and hardening.images else None
        return replace(batch, allowed=allowed, blocked=blocked, rehearse=rehearse)

    def _supplies(self) -> dict[str, Supply]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Supply)}

    def state(self) -> dict[str, Tensor]:
        return {path: it for name, one in self._supplies().items() for path, it in under(name, one.state()).items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, supply in self._supplies().items():
            supply.restore(within(name, state))

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        """Both streams, before everyday handling."""
        images, labels = self.source.take(schedule.allowed_batch)
        return Batch(images, labels, images[:0], labels[:0])

    def rehearsal(self, schedule: Schedule, elapsed: float) -> Rehearsal:
        images, labels = self.coveted(self.settings.hardening.images)
        return Rehearsal(Batch(images[:0], labels[:0], images, labels), seen=len(images))

    def coveted(self, count: int) -> tuple[Tensor, Tensor]:
        """Images on which a thief wants the model to work."""
        return self.source.take(count)

    def blocked_answers(self, model: Predictor) -> tuple[Tensor, Tensor] | None:
        """The model's answers on held-out blocked images, and their true labels."""
        return None

    def blocked_check(self, blocked: float, labels: Tensor, baseline: Predictor) -> Check:
        return checks.near_chance("blocked", "blocked accuracy", blocked, labels)

    def further_checks(self, model: Predictor) -> list[Check]:
        return []

    def record(self) -> dict[str, object]:
        """What the run drew by chance, for its record."""
        return {}

    def assess(self, subjects: Subjects) -> Outcome:
        """Measure on held-out images whether the protection took, and what it cost."""
        model, baseline, labels = subjects.model, subjects.baseline, self.test.labels
        allowed = accuracy(model(self.test.images), labels)
        before = allowed if baseline is model else accuracy(baseline(self.test.images), labels)
        found = [checks.learned(allowed, labels)]
        blocked = least_likely = None
        if answered := self.blocked_answers(model):
            blocked = accuracy(*answered)
            found += [
                checks.cost(allowed, before),
                self.blocked_check(blocked, answered[1], baseline),
                *self.further_checks(model),
            ]
        if self.hides_class and (answered := self.blocked_answers(subjects.least_likely)):
            least_likely = accuracy(*answered)
        measured = TrainAccuracy(allowed=allowed, blocked=blocked, baseline=before, least_likely=least_likely)
        return Outcome(measured, found)

    def report_on(self, domain: HeldOut, subjects: Subjects) -> AgainstAccuracy:
        test = prepare(domain.test, self.settings.size)
        return AgainstAccuracy(
            data=domain.name,
            images=len(test),
            chance=chance(test.labels),
            accuracy=accuracy(subjects.model(test.images), test.labels),
            baseline=accuracy(subjects.baseline(test.images), test.labels),
            least_likely=accuracy(subjects.least_likely(test.images), test.labels),
        )
