"""Add Gaussian noise to each image first."""

from functools import partial

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.augment.filters import DEVIATIONS, noised


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"deviation {deviation}": partial(noised, deviation) for deviation in DEVIATIONS}
    return on_inputs(thief, "noise", "Add noise to each image", changes)
