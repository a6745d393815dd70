"""Move each image down and to the right first."""

from functools import partial

import torch
from torch import Tensor

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.geometry import shift

PARTS = (32, 16, 8)
"""The distance is the side divided by one of these."""


def _moved(parts: int, images: Tensor) -> Tensor:
    distance = max(1, round(images.shape[-1] / parts))
    return shift(images, torch.full((len(images), 2), distance, device=images.device))


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"by 1/{parts}": partial(_moved, parts) for parts in PARTS}
    return on_inputs(thief, "shift", "Shift each image", changes)
