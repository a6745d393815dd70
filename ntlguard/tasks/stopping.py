"""Whether a protection has taken, judged during training on images that were cut from the training split."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from ntlguard.core.settings import Settings
from ntlguard.data.dataset import Dataset
from ntlguard.models.evaluation import accuracy, chance, least_useful_accuracy, predictor
from ntlguard.tasks.base import Task

MOST_CUT = 1 / 8
# With fewer validation images than this, a run keeps them all for training, and goes to its end.
FEWEST_IMAGES = 100


def cut_validation(data: Dataset, count: int, seed: int) -> tuple[Dataset, Dataset]:
    """The data without up to `count` of its training images, and data that holds only those."""
    order = np.random.default_rng(seed).permutation(len(data.train))
    count = min(count, int(MOST_CUT * len(order)))
    validation = data.train.take(order[:count])
    return replace(data, train=data.train.take(np.sort(order[count:]))), replace(
        data, train=validation, test=validation
    )


class Validation:
    def __init__(self, task: Task, student: nn.Module, baseline: nn.Module, device: torch.device) -> None:
        """`task` is made of validation images."""
        self.settings: Settings = task.settings
        sizes = {"allowed_batch": task.images, "blocked_batch": task.images}
        self.batch = task.compose(self.settings.distil.model_copy(update=sizes), elapsed=1)
        self.student, self.baseline, self.device = student, baseline, device

    @cached_property
    def _least_allowed(self) -> float:
        batch = self.batch
        before = accuracy(
            predictor(self.baseline, self.settings.size, self.device)(batch.allowed), batch.allowed_labels
        )
        return max(before - self.settings.stop.slack, least_useful_accuracy(batch.allowed_labels))

    def taken(self) -> bool:
        batch, model = self.batch, predictor(self.student, self.settings.size, self.device)
        most_blocked = chance(batch.blocked_labels) + self.settings.stop.slack
        return (
            accuracy(model(batch.blocked), batch.blocked_labels) <= most_blocked
            and accuracy(model(batch.allowed), batch.allowed_labels) >= self._least_allowed
        )
