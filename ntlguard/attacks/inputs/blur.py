"""Blur each image first."""

from functools import partial

from torch import Tensor

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.augment.styles import blur
from ntlguard.data.geometry import quantise

RADII = (0.5, 1.0)
"""In 32nds of the side."""


def blurred(radius: float, images: Tensor) -> Tensor:
    return quantise(blur(images, images.new_full((len(images),), radius)))


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"radius 1/{32 / radius:.0f}": partial(blurred, radius) for radius in RADII}
    return on_inputs(thief, "blur", "Blur each image", changes)
