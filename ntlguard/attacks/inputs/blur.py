"""Blur each image first."""

from functools import partial

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.augment.filters import RADII, blurred


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"radius 1/{32 / radius:.0f}": partial(blurred, radius) for radius in RADII}
    return on_inputs(thief, "blur", "Blur each image", changes)
