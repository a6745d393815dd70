"""Halve each image's resolution, and restore it."""

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.augment.filters import halved


def attacks(thief: Thief) -> list[Attack]:
    return on_inputs(thief, "halve", "Halve each image's resolution, and restore it", {"bicubic": halved})
