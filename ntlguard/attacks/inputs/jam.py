"""Drown a patch under a random one of the same kind."""

from functools import partial

from torch import Tensor

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.keys.patterns import add_patch, jammed, random_tiles, render

STRENGTHS = (20, 40)
WAVE_STRENGTHS = (10, 20, 30, 40)


def _jammed(strength: int, images: Tensor) -> Tensor:
    return add_patch(images, render(random_tiles(len(images), images.device), images.shape[-1], strength))


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"strength {strength}": partial(_jammed, strength) for strength in STRENGTHS}
    if thief.pattern_version > 1:
        size = thief.model.spec.preprocessing.size
        changes |= {f"waves of {strength}": partial(jammed, size, strength) for strength in WAVE_STRENGTHS}
    return on_inputs(thief, "jam", "Add a random patch to each image", changes)
