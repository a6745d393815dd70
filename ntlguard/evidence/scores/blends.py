"""Images that a model is unsure of, for a service that rounds its scores.

A confident model gives 1, 0, 0 for nearly every ordinary image, which shows no tilt. Between two classes it cannot.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ntlguard.data.geometry import quantise
from ntlguard.evidence.scores.tilt import margins
from ntlguard.runners.base import Outputs

_STEPS = 64
_ROUNDS = 5
# Leads in logits. Past the first, four decimal places leave too little of the second score.
_TOO_SURE, _UNSURE = 6, 3
_MOST_TOO_SURE = 0.4


@dataclass(frozen=True)
class Blends:
    recipes: Tensor
    """For each, the numbers of two images and the second one's share, in 64ths."""
    outputs: Outputs

    def of(self, images: Tensor) -> Tensor:
        return _blended(images, self.recipes)


def is_too_sure(logits: Tensor) -> bool:
    return float((margins(logits) > _TOO_SURE).float().mean()) > _MOST_TOO_SURE


def find_blends(images: Tensor, logits: Tensor, run: Callable[[Tensor], Outputs], count: int) -> Blends | None:
    """By bisection between images that get different answers. From the unmarked model alone, and always the same."""
    answers = logits.argmax(1)
    pairs = torch.randint(len(images), (8 * count, 2), generator=torch.Generator().manual_seed(0))
    pairs = pairs[answers[pairs[:, 0]] != answers[pairs[:, 1]]][:count]
    if not len(pairs):
        return None
    recipes = torch.cat([pairs, torch.full((len(pairs), 1), _STEPS // 2)], 1)
    found = run(_blended(images, recipes))
    for halvings in range(2, _ROUNDS + 1):
        if not (sure := margins(found.logits) > _UNSURE).any():
            break
        is_first = found.logits[sure].argmax(1) == answers[pairs[sure, 0]]
        recipes[sure, 2] += torch.where(is_first, 1, -1) * (_STEPS >> halvings)
        found.features[sure], found.logits[sure] = run(_blended(images, recipes[sure]))
    return Blends(recipes, found)


def any_blends(images: Tensor, count: int) -> Tensor:
    """More images than there are. Always the same."""
    pairs = torch.randint(len(images), (count, 2), generator=torch.Generator().manual_seed(1))
    return _blended(images, torch.cat([pairs, torch.full((count, 1), _STEPS // 3)], 1))


def _blended(images: Tensor, recipes: Tensor) -> Tensor:
    def blend(some: Tensor) -> Tensor:
        first, second = images[some[:, 0]].float(), images[some[:, 1]].float()
        return quantise(first.lerp(second, some[:, 2].view(-1, 1, 1, 1) / _STEPS)).byte()

    return torch.cat(list(map(blend, recipes.split(64)))).expand(-1, 3, -1, -1)
