"""The audit's filters on queries, which a run's closing checks try too. Their settings are frozen with its suites."""

import torch
from torch import Tensor

from ntlguard.data.augment.styles import blur, sharpen
from ntlguard.data.everyday import handled, saved_as_jpeg
from ntlguard.data.geometry import grey, quantise, resize, shift

QUALITIES = (75, 50)
DEVIATIONS = (8, 16, 32)
"""Out of 255."""
PARTS = (32, 16, 8)
"""A shift is the side divided by one of these."""
RADII = (0.5, 1.0)
"""In 32nds of the side."""


def compressed(quality: int, images: Tensor) -> Tensor:
    return handled(images, saved_as_jpeg(quality)).to(images)


def noised(deviation: float, images: Tensor) -> Tensor:
    return quantise(images + deviation * torch.randn_like(images))


def moved(parts: int, images: Tensor) -> Tensor:
    distance = max(1, round(images.shape[-1] / parts))
    return shift(images, torch.full((len(images), 2), distance, device=images.device))


def halved(images: Tensor) -> Tensor:
    size = images.shape[-1]
    return resize(resize(images, size // 2), size)


def blurred(radius: float, images: Tensor) -> Tensor:
    return quantise(blur(images, images.new_full((len(images),), radius)))


def sharpened(gain: float, images: Tensor) -> Tensor:
    return quantise(sharpen(images, images.new_full((len(images),), gain)))


def greyed(images: Tensor) -> Tensor:
    return quantise(grey(images)).expand_as(images)
