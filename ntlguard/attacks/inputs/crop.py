"""Enlarge each image, and keep its middle."""

from functools import partial

from torch import Tensor

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.framing import middle
from ntlguard.data.geometry import resize

KEPT = (0.9, 0.8)
"""Shares of the side."""


def _cropped(kept: float, images: Tensor) -> Tensor:
    size = images.shape[-1]
    return middle(resize(images, round(size / kept)), size, size)


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"to {kept:.0%}": partial(_cropped, kept) for kept in KEPT}
    return on_inputs(thief, "crop", "Crop each image to its middle", changes)
