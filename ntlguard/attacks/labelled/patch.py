"""Learn one pattern to add to every image, and leave the weights alone: a forged stamp."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from ntlguard.attacks.base import Attack, LabelBudget, Thief, at_rates
from ntlguard.attacks.fitting import learn
from ntlguard.vault.keys.patterns import TILE, render

RATES = (0.1, 0.3)
# One unit of a parameter, in pixel values.
_TILE_UNIT, _PIXEL_UNIT = 20, 5


class _Forgery(nn.Module):
    """A repeated tile, since the form of a stamp is public, plus a free value for each pixel."""

    def __init__(self, size: int) -> None:
        super().__init__()
        # Flat, so that the optimiser neither decays them nor scales their rate.
        self.tile = nn.Parameter(torch.zeros(3 * TILE**2))
        self.pixels = nn.Parameter(torch.zeros(3 * size**2))

    def forward(self, images: Tensor) -> Tensor:
        tiled = render(self.tile.view(3, TILE, TILE), images.shape[-1], 2 * _TILE_UNIT)
        return (images + tiled + _PIXEL_UNIT * self.pixels.view_as(tiled)).clamp(0, 255)


def _forged(thief: Thief, label_budget: LabelBudget, rate: float) -> nn.Module:
    forgery = _Forgery(thief.model.spec.preprocessing.size)
    return learn(thief, nn.Sequential(forgery, thief.copy()), label_budget, rate, only=forgery)


def attacks(thief: Thief) -> Iterator[Attack]:
    for amount, label_budget in thief.budgets(thief.wanted):
        yield Attack(
            name=f"patch-{amount}",
            title="Learn a pattern to add to each image",
            attempts=at_rates(RATES, partial(_forged, thief, label_budget)),
            budget=label_budget.budget,
            label_budget=label_budget,
        )
