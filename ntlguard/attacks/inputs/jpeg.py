"""Save each image as a JPEG first."""

from functools import partial

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.augment.filters import QUALITIES, compressed


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"quality {quality}": partial(compressed, quality) for quality in QUALITIES}
    return on_inputs(thief, "jpeg", "Compress each image as a JPEG", changes)
