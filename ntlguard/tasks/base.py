"""What every task provides. On its own, `Task` is the task of an unprotected model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ntlguard.augment.handling import handle, vary
from ntlguard.augment.pixels import Labelled, prepare
from ntlguard.core.results import Check, TrainAccuracy
from ntlguard.core.settings import Schedule, Settings
from ntlguard.data.dataset import Dataset, Split
from ntlguard.models.evaluation import Predictor, accuracy, chance, least_useful_accuracy
from ntlguard.training.phases import Batch

MAX_COST = 0.05
MAX_BLOCKED_OVER_CHANCE = 0.10


class Feed:
    """Endless shuffled epochs over training images that stay on the device as uint8."""

    def __init__(self, split: Split, settings: Settings, device: torch.device) -> None:
        if settings.max_images and len(split) > settings.max_images:
            split = split.take(torch.randperm(len(split))[: settings.max_images].numpy())
        self.data = prepare(split, settings.size, device)
        self._augment = settings.augment
        self._queue = torch.empty(0, dtype=torch.int64, device=device)

    def take(self, count: int) -> tuple[Tensor, Tensor]:
        while len(self._queue) < count:
            self._queue = torch.cat([self._queue, torch.randperm(len(self.data), device=self._queue.device)])
        index, self._queue = self._queue[:count], self._queue[count:]
        return vary(self.data.images[index].float(), self._augment), self.data.labels[index]


@dataclass(frozen=True)
class Outcome:
    accuracy: TrainAccuracy
    checks: list[Check]


class Task:
    name = "none"

    def __init__(self, source: Dataset, settings: Settings, device: torch.device) -> None:
        self.settings = settings
        self.source = Feed(source.train, settings, device)
        self.test: Labelled = prepare(source.test, settings.size)

    @property
    def images(self) -> int:
        return len(self.source.data)

    def draw(self, schedule: Schedule, elapsed: float) -> Batch:
        # Both streams are handled alike, or the handling itself would tell them apart.
        batch = self.compose(schedule, elapsed)
        allowed, blocked = batch.split(handle(batch.joined(), self.settings.augment))
        return Batch(allowed, batch.allowed_labels, blocked, batch.blocked_labels)

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        """Both streams, before everyday handling."""
        images, labels = self.source.take(schedule.allowed_batch)
        return Batch(images, labels, images[:0], labels[:0])

    def blocked_answers(self, model: Predictor) -> tuple[Tensor, Tensor] | None:
        """The model's answers on held-out blocked images, and their true labels."""
        return None

    def further_checks(self, model: Predictor) -> list[Check]:
        return []

    def assess(self, model: Predictor, baseline: Predictor) -> Outcome:
        """Measure on held-out images whether the protection took, and what it cost."""
        labels = self.test.labels
        allowed = accuracy(model(self.test.images), labels)
        before = allowed if baseline is model else accuracy(baseline(self.test.images), labels)
        checks = [_at_least("learned", allowed, least_useful_accuracy(labels), "well above chance")]
        blocked = None
        if answered := self.blocked_answers(model):
            blocked, most = accuracy(*answered), chance(answered[1]) + MAX_BLOCKED_OVER_CHANCE
            detail = f"blocked accuracy is {blocked:.1%}; it must be at most {most:.1%}, near chance"
            checks += [
                _at_least("cost", allowed, before - MAX_COST, f"within {100 * MAX_COST:.0f} points of the baseline"),
                Check(name="blocked", passed=blocked <= most, detail=detail),
                *self.further_checks(model),
            ]
        return Outcome(TrainAccuracy(allowed=allowed, blocked=blocked, baseline=before), checks)


def _at_least(name: str, allowed: float, least: float, meaning: str) -> Check:
    detail = f"allowed accuracy is {allowed:.1%}; it must be at least {least:.1%}, {meaning}"
    return Check(name=name, passed=allowed >= least, detail=detail)
