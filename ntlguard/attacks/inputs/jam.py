"""Drown a patch under a random one of the same kind."""

from functools import partial

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.vault.keys.patterns import with_decoys

STRENGTHS = (20, 40)
WAVE_STRENGTHS = (10, 20, 30, 40)


def attacks(thief: Thief) -> list[Attack]:
    size = thief.model.spec.preprocessing.size
    changes = {f"strength {strength}": partial(with_decoys, 1, size, strength) for strength in STRENGTHS}
    if thief.pattern_version > 1:
        changes |= {f"waves of {strength}": partial(with_decoys, 2, size, strength) for strength in WAVE_STRENGTHS}
    return on_inputs(thief, "jam", "Add a random patch to each image", changes)
