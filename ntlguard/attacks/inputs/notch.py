"""Take out of each image whatever repeats as a patch does. The form of a patch is public."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.geometry import quantise
from ntlguard.vault.keys import patterns
from ntlguard.vault.keys.patterns import TILE, cell_of_each_pixel, render
from ntlguard.vault.keys.waves import without_band

PEAKS = (2, 4, 8, 16)


def notched(images: Tensor, *, brightness: bool) -> Tensor:
    size = images.shape[-1]
    averaging = F.normalize(F.one_hot(cell_of_each_pixel(size, images.device), TILE).float(), p=1, dim=0)
    tiles = torch.einsum("nchw,hy,wx->ncyx", images, averaging, averaging)
    tiles = tiles - tiles.mean((2, 3), keepdim=True)
    return quantise(images - render(tiles if brightness else tiles - tiles.mean(1, keepdim=True), size, 2))


def _band_stopped(size: int, images: Tensor) -> Tensor:
    return quantise(without_band(images, size))


def attacks(thief: Thief) -> list[Attack]:
    changes = {"in colour": partial(notched, brightness=False), "in brightness too": partial(notched, brightness=True)}
    if thief.pattern_version == 1:
        return on_inputs(thief, "notch", "Subtract each image's mean tile", changes)
    size = thief.model.spec.preprocessing.size
    changes = {f"{count} peaks": partial(patterns.notched, size, count) for count in PEAKS} | changes
    changes["the whole band"] = partial(_band_stopped, size)
    return on_inputs(thief, "notch", "Take out of each image the frequencies that stand out", changes)
