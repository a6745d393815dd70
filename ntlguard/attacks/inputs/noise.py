"""Add Gaussian noise to each image first."""

from functools import partial

import torch
from torch import Tensor

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.geometry import quantise

DEVIATIONS = (8, 16, 32)
"""Out of 255."""


def noised(deviation: float, images: Tensor) -> Tensor:
    return quantise(images + deviation * torch.randn_like(images))


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"deviation {deviation}": partial(noised, deviation) for deviation in DEVIATIONS}
    return on_inputs(thief, "noise", "Add noise to each image", changes)
