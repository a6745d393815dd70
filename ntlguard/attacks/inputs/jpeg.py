"""Save each image as a JPEG first."""

from functools import partial

from torch import Tensor

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.everyday import handled, saved_as_jpeg

QUALITIES = (75, 50)


def _compressed(quality: int, images: Tensor) -> Tensor:
    return handled(images, saved_as_jpeg(quality)).to(images)


def attacks(thief: Thief) -> list[Attack]:
    changes = {f"quality {quality}": partial(_compressed, quality) for quality in QUALITIES}
    return on_inputs(thief, "jpeg", "Compress each image as a JPEG", changes)
