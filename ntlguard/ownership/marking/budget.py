"""How strong a change of the logits may be, for a budget of changed answers."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.data.geometry import quantise
from ntlguard.ownership.tilt import margins

DEFAULT_BUDGET = 0.005
MAX_BUDGET = 0.5
CONFIDENCE = 0.99
# Counting settles nothing unless the bound lets a few answers change.
_FEWEST_CHANGES = 3
_CAUTION = 0.4
_MOST_UNBLOCKED = 0.01
_WARP = 0.2
# The density of near ties is taken from this many of the closest margins, or this share if that is fewer.
_NEAR_TIES, _NEAR_SHARE = 100, 0.1


def warped(images: Tensor) -> Tensor:
    """A model is surer of its training images than of new ones. Of these it is about as unsure. They never vary."""
    generator = torch.Generator().manual_seed(0)
    maps = torch.eye(2, 3) + _WARP * (2 * torch.rand(len(images), 2, 3, generator=generator) - 1)

    def warp(batch: Tensor, affine: Tensor) -> Tensor:
        grid = F.affine_grid(affine, list(batch.shape), align_corners=False)
        return quantise(F.grid_sample(batch.float(), grid, padding_mode="border", align_corners=False)).byte()

    return torch.cat(list(map(warp, images.split(64), maps.split(64))))


@cache
def most_changes(images: int, budget: float) -> int | None:
    """So that the upper confidence bound (Clopper and Pearson's) is within the budget. None: too few images."""
    from scipy.stats import binom

    most = int(binom.ppf(1 - CONFIDENCE, images, budget)) - 1
    return most if most >= _FEWEST_CHANGES else None


def fewest_images(budget: float) -> int:
    """How many images it takes to vouch for this budget."""
    return bisect_left(range(2**40), True, key=lambda images: most_changes(images + 1, budget) is not None) + 1


def changed_share(before: Tensor, after: Tensor) -> float:
    return int((before.argmax(1) != after.argmax(1)).sum()) / len(before)


def _expected_changes(before: Tensor, after: Tensor) -> float:
    """How densely the margins lie near zero, times how far they move towards it."""
    first, second = (after - before).gather(1, before.topk(2).indices).T
    halves = margins(before).view(2, -1)
    share = min(_NEAR_SHARE, _NEAR_TIES / halves.shape[1])
    near = float(halves.quantile(share, 1).min())
    return share / max(near, 1e-12) * float((first - second).abs().mean()) / 2


@dataclass(frozen=True)
class Allowance:
    logits: Tensor
    """The unmarked model's: on some images, on the same ones warped, and on blocked ones if it is protected."""
    budget: float
    """It holds for the first images, and for the warped ones."""
    blocked_labels: Tensor

    @property
    def images(self) -> int:
        return (len(self.logits) - len(self.blocked_labels)) // 2

    @property
    def counts(self) -> bool:
        return most_changes(self.images, self.budget) is not None

    def allows(self, logits: Tensor, share: float = 1) -> bool:
        """Whether these use at most this share of the budget."""
        answers, before, both = logits.argmax(1), self._answers, 2 * self.images
        gained = (answers[both:] == self.blocked_labels).sum() - (before[both:] == self.blocked_labels).sum()
        if gained > share * _MOST_UNBLOCKED * len(self.blocked_labels):
            return False
        changed = (answers != before)[:both].view(2, -1).sum(1)
        expected = _expected_changes(self.logits[:both], logits[:both])
        if (most := most_changes(self.images, self.budget)) is not None:
            # The search for the largest strength would favour a count that is low by luck.
            return max(int(changed.max()), expected * self.images) <= share * most
        return int(changed[0]) <= self.budget * self.images and expected <= _CAUTION * share * self.budget

    @cached_property
    def _answers(self) -> Tensor:
        return self.logits.argmax(1)

    def largest(self, start: Tensor, step: Tensor, most: float, share: float = 1) -> float:
        """The largest multiple of `step`, up to `most`, that may be added to `start`. 0 if there is none."""
        multiples = (most * torch.logspace(0, -4, 160, dtype=torch.float64)).tolist()
        return next((multiple for multiple in multiples if self.allows(start + multiple * step, share)), 0)
