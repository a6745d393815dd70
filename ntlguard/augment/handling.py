"""Training-time augmentation: variety before a patch is added, and everyday handling after it."""

from collections.abc import Callable

import torch
from torch import Tensor

from ntlguard.augment.framing import middle
from ntlguard.augment.geometry import random_mirror, random_shift, resize
from ntlguard.augment.jpeg import jpeg
from ntlguard.core.settings import Augment

JPEG_QUALITIES = (60, 95)
SMALLEST_SCALE = 0.6
SMALLEST_CROP = 0.8


def vary(images: Tensor, settings: Augment) -> Tensor:
    images = random_shift(images, round(settings.shift * images.shape[-1]))
    return random_mirror(images) if settings.mirror else images


def handle(images: Tensor, settings: Augment) -> Tensor:
    """What happens to a picture on its way to a model. A mark has to outlast it."""
    images = on_share(images, settings.crop, _random_crop)
    images = on_share(images, settings.nudge, lambda chosen: random_shift(chosen, 1))
    images = on_share(images, settings.resize, _random_rescale)
    return on_share(images, settings.jpeg, _random_jpeg)


def on_share(images: Tensor, share: float, operation: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply an operation to a random share of a batch. The count is fixed, so a GPU never waits for the host."""
    count = round(share * len(images))
    if not count:
        return images
    chosen = torch.randperm(len(images), device=images.device)[:count]
    return images.index_copy(0, chosen, operation(images[chosen]))


def _random_jpeg(images: Tensor) -> Tensor:
    low, high = JPEG_QUALITIES
    return jpeg(images, torch.randint(low, high + 1, (len(images),), device=images.device))


def _random_crop(images: Tensor) -> Tensor:
    size = images.shape[-1]
    side = int(torch.randint(size + 1, round(size / SMALLEST_CROP) + 1, ()))
    mode = ("bilinear", "bicubic")[int(torch.randint(2, ()))]
    return middle(resize(images, side, mode), size, size)


def _random_rescale(images: Tensor) -> Tensor:
    size = images.shape[-1]
    small = int(torch.randint(round(SMALLEST_SCALE * size), size, ()))
    mode = ("bilinear", "bicubic")[int(torch.randint(2, ()))]
    return resize(resize(images, small, mode), size, mode)
