"""Halve each image's resolution, and restore it."""

from torch import Tensor

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.geometry import resize


def _halved(images: Tensor) -> Tensor:
    size = images.shape[-1]
    return resize(resize(images, size // 2), size)


def attacks(thief: Thief) -> list[Attack]:
    return on_inputs(thief, "halve", "Halve each image's resolution, and restore it", {"bicubic": _halved})
