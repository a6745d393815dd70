"""How strong a change of the logits may be, for a budget of changed answers."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.data.geometry import quantise
from ntlguard.ownership.tilt import margins

DEFAULT_BUDGET = 0.005
MAX_BUDGET = 0.5
CONFIDENCE = 0.95
# Counting settles nothing unless the bound lets a few answers change.
_FEWEST_CHANGES = 3
_CAUTION = 0.4
_WARP = 0.2
_NEAR_TIES = 0.1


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


def changed_share(before: Tensor, after: Tensor) -> float:
    return int((before.argmax(1) != after.argmax(1)).sum()) / len(before)


@dataclass(frozen=True)
class Allowance:
    logits: Tensor
    """The unmarked model's, on some images and then on the same ones warped. The budget holds for each half."""
    budget: float

    @property
    def counts(self) -> bool:
        return most_changes(len(self.logits) // 2, self.budget) is not None

    def allows(self, logits: Tensor, share: float = 1) -> bool:
        """Whether these use at most this share of the budget."""
        changed = (logits.argmax(1) != self.logits.argmax(1)).view(2, -1).sum(1)
        images = len(logits) // 2
        if (most := most_changes(images, self.budget)) is not None:
            return int(changed.max()) <= share * most
        return int(changed[0]) <= self.budget * images and self._expected(logits) <= _CAUTION * share * self.budget

    def _expected(self, logits: Tensor) -> float:
        """With few images: how densely the margins lie near zero, times how far they move towards it."""
        first, second = (logits - self.logits).gather(1, self.logits.topk(2).indices).T
        near = min(float(half.quantile(_NEAR_TIES)) for half in margins(self.logits).view(2, -1))
        return _NEAR_TIES / max(near, 1e-12) * float((first - second).abs().mean()) / 2

    def largest(self, start: Tensor, step: Tensor, most: float, share: float = 1) -> float:
        """The multiple of `step`, up to `most`, before the first one at which `start` plus it is not allowed."""
        found = 0.0
        for multiple in (most * torch.logspace(-4, 0, 160, dtype=torch.float64)).tolist():
            if not self.allows(start + multiple * step, share):
                break
            found = multiple
        return found
