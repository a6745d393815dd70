"""Attacks by the handling that any service might apply, with no knowledge of the protection."""

from functools import partial

from torch import Tensor

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.augment import filters
from ntlguard.data.framing import middle
from ntlguard.data.geometry import resize

KEPT = (0.9, 0.8)
"""The shares of the side that a crop keeps."""


def jpeg(thief: Thief) -> list[Attack]:
    changes = {f"quality {quality}": partial(filters.compressed, quality) for quality in filters.QUALITIES}
    return on_inputs(thief, "jpeg", "Compress each image as a JPEG", changes)


def blur(thief: Thief) -> list[Attack]:
    changes = {f"radius 1/{32 / radius:.0f}": partial(filters.blurred, radius) for radius in filters.RADII}
    return on_inputs(thief, "blur", "Blur each image", changes)


def noise(thief: Thief) -> list[Attack]:
    changes = {f"deviation {deviation}": partial(filters.noised, deviation) for deviation in filters.DEVIATIONS}
    return on_inputs(thief, "noise", "Add noise to each image", changes)


def halve(thief: Thief) -> list[Attack]:
    return on_inputs(thief, "halve", "Halve each image's resolution, and restore it", {"bicubic": filters.halved})


def shift(thief: Thief) -> list[Attack]:
    changes = {f"by 1/{parts}": partial(filters.moved, parts) for parts in filters.PARTS}
    return on_inputs(thief, "shift", "Shift each image", changes)


def _cropped(kept: float, images: Tensor) -> Tensor:
    size = images.shape[-1]
    return middle(resize(images, round(size / kept)), size, size)


def crop(thief: Thief) -> list[Attack]:
    changes = {f"to {kept:.0%}": partial(_cropped, kept) for kept in KEPT}
    return on_inputs(thief, "crop", "Crop each image to its middle", changes)


def mirror(thief: Thief) -> list[Attack]:
    return on_inputs(thief, "mirror", "Mirror each image", {"left to right": lambda images: images.flip(3)})


def bgr(thief: Thief) -> list[Attack]:
    return on_inputs(thief, "bgr", "Swap red and blue", {"BGR": lambda images: images.flip(1)})


def grey(thief: Thief) -> list[Attack]:
    return on_inputs(thief, "grey", "Turn each image grey", {"by brightness": filters.greyed})
