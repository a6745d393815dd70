"""Target-specified: work on the source, fail on one named domain."""

import torch
from torch import Tensor

from ntlguard.augment.pixels import prepare
from ntlguard.core.settings import Schedule, Settings
from ntlguard.data.dataset import Dataset
from ntlguard.models.evaluation import Predictor
from ntlguard.tasks.base import Task
from ntlguard.tasks.feed import Feed
from ntlguard.training.phases import Batch


class TargetTask(Task):
    name = "target"
    hides_class = True

    def __init__(self, source: Dataset, target: Dataset, settings: Settings, device: torch.device) -> None:
        """`target` is already numbered by the source's classes."""
        super().__init__(source, settings, device)
        self.target = Feed(target.train, settings, device)
        self.target_test = prepare(target.test, settings.size)

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        return Batch(*self.source.take(schedule.allowed_batch), *self.target.take(schedule.blocked_batch))

    def coveted(self, count: int) -> tuple[Tensor, Tensor]:
        return self.target.take(count)

    def blocked_answers(self, model: Predictor) -> tuple[Tensor, Tensor]:
        return model(self.target_test.images), self.target_test.labels
