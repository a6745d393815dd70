"""Move each image down and to the right first."""

from functools import partial

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.augment.filters import PARTS, moved


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"by 1/{parts}": partial(moved, parts) for parts in PARTS}
    return on_inputs(thief, "shift", "Shift each image", changes)
