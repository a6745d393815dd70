"""Drown a patch under a random one of the same kind."""

from functools import partial

from torch import Tensor

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.keys.patterns import add_patch, random_tiles, render

STRENGTHS = (20, 40)


def _jammed(strength: int, images: Tensor) -> Tensor:
    return add_patch(images, render(random_tiles(len(images), images.device), images.shape[-1], strength))


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"strength {strength}": partial(_jammed, strength) for strength in STRENGTHS}
    return on_inputs(thief, "jam", "Add a random patch to each image", changes)
