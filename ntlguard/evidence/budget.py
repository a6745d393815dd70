"""How strong a change of the logits may be, for a budget of changed answers."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from ntlguard.runners.tasks import ModelTask

DEFAULT_BUDGET = 0.005
MAX_BUDGET = 0.5
CONFIDENCE = 0.99
# Counting settles nothing unless the bound lets a few answers change.
_FEWEST_CHANGES = 3
_CAUTION = 0.4
_MOST_UNBLOCKED = 0.01
# The density of near ties is taken from this many of the closest margins, or this share if that is fewer.
_NEAR_TIES, _NEAR_SHARE = 100, 0.1


@cache
def most_changes(images: int, budget: float) -> int | None:
    """So that the upper confidence bound (Clopper and Pearson's) is within the budget. None: too few images."""
    from scipy.stats import binom

    most = int(binom.ppf(1 - CONFIDENCE, images, budget)) - 1
    return most if most >= _FEWEST_CHANGES else None


def fewest_images(budget: float) -> int:
    """How many images it takes to vouch for this budget."""
    return bisect_left(range(2**40), True, key=lambda images: most_changes(images + 1, budget) is not None) + 1


def _expected_changes(task: ModelTask, before: Tensor, after: Tensor) -> float:
    """How densely the margins lie near zero, times how far they move towards it."""
    halves = task.margins(before).view(2, -1)
    share = min(_NEAR_SHARE, _NEAR_TIES / halves.shape[1])
    near = float(halves.quantile(share, 1).min())
    return share / max(near, 1e-12) * float(task.margins(after - before, of=before).abs().mean()) / 2


@dataclass(frozen=True)
class FidelityBudget:
    logits: Tensor
    """The unmarked model's: on some images, on the same ones warped, and on blocked ones if it is protected."""
    budget: float
    """It holds for the first images, and for the warped ones."""
    blocked_labels: Tensor
    task: ModelTask

    @property
    def images(self) -> int:
        return (len(self.logits) - len(self.blocked_labels)) // 2

    @property
    def counts(self) -> bool:
        return most_changes(self.images, self.budget) is not None

    def allows(self, logits: Tensor, share: float = 1) -> bool:
        """Whether these use at most this share of the budget."""
        both = 2 * self.images
        right = [(self.task.answers(outputs[both:]) == self.blocked_labels).sum() for outputs in (self.logits, logits)]
        if right[1] - right[0] > share * _MOST_UNBLOCKED * len(self.blocked_labels):
            return False
        changed = self.task.changed(self.logits[:both], logits[:both]).view(2, -1).sum(1)
        expected = _expected_changes(self.task, self.logits[:both], logits[:both])
        if (most := most_changes(self.images, self.budget)) is not None:
            # The search for the largest strength would favour a count that is low by luck.
            return max(int(changed.max()), expected * self.images) <= share * most
        return int(changed[0]) <= self.budget * self.images and expected <= _CAUTION * share * self.budget

    def largest(self, start: Tensor, step: Tensor, most: float, share: float = 1) -> float:
        """The largest multiple of `step`, up to `most`, that may be added to `start`. 0 if there is none."""
        multiples = (most * torch.logspace(0, -4, 160, dtype=torch.float64)).tolist()
        return next((multiple for multiple in multiples if self.allows(start + multiple * step, share)), 0)
