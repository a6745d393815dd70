"""Whether a protection has taken, judged during training on images that were cut from the training split."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from ntlguard.core.progress import note
from ntlguard.data.dataset import Dataset
from ntlguard.data.pixels import Labelled
from ntlguard.models.evaluation import predictor
from ntlguard.models.metrics import Predictions, chance
from ntlguard.models.runtime import seeded
from ntlguard.training.protections import checks
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.trained import Predictors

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


@dataclass(frozen=True)
class RoundValidation:
    """Between rounds, by the protection's own conditions."""

    protection: Protection
    """Made of validation images."""
    student: nn.Module
    baseline: nn.Module
    device: torch.device

    def taken(self) -> bool:
        settings = self.protection.settings
        with seeded(settings.seed, self.device):
            short = self.protection.shortfall(Predictors.of(self.student, self.baseline, settings.size, self.device))
        if short:
            note(f"Training goes on, since on {len(self.protection.test):,} validation images {short}.")
        return not short


class Validation:
    """Within a phase that may end early, on one fixed batch."""

    def __init__(self, protection: Protection, student: nn.Module, baseline: nn.Module, device: torch.device) -> None:
        """`protection` is made of validation images."""
        self.settings = protection.settings
        sizes = {"allowed_batch": protection.images, "blocked_batch": protection.images}
        batch = protection.compose(self.settings.distil.model_copy(update=sizes), elapsed=1)
        self.allowed = Labelled(batch.allowed, batch.allowed_labels)
        self.blocked = Labelled(batch.blocked, batch.blocked_labels)
        self.student, self.baseline, self.device = student, baseline, device

    @cached_property
    def _before(self) -> Predictions:
        return Predictions.of(predictor(self.baseline, self.settings.size, self.device), self.allowed)

    def taken(self) -> bool:
        model, slack = predictor(self.student, self.settings.size, self.device), self.settings.stop.slack
        blocked = Predictions.of(model, self.blocked)
        if blocked.accuracy > chance(blocked.labels) + slack:
            return False
        allowed = Predictions.of(model, self.allowed)
        # On unbalanced data, plain accuracy is within any slack of chance from the first step.
        most = blocked.balanced_chance + max(slack, checks.MAX_OVER_CHANCE)
        return allowed.accuracy >= self._before.accuracy - slack and allowed.does_the_task and blocked.balanced <= most
