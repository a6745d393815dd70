"""Training-time augmentation: variety before a patch is added, and everyday handling after it."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ntlguard.core.config.settings import Augment, Hardening
from ntlguard.data.augment.filters import greyed
from ntlguard.data.augment.geometry import random_mirror, random_shift
from ntlguard.data.augment.jpeg import jpeg
from ntlguard.data.augment.styles import blur, sharpen
from ntlguard.data.framing import middle
from ntlguard.data.geometry import quantise, resize

BEST_QUALITY = 95
SMALLEST_SCALE = 0.6
SMALLEST_CROP = 0.8
LONGEST_SLIDE = 1 / 8
BLUR_RADII = (0.4, 1.2)
LEAST_NOISE = 2
LOWEST_RESOLUTION = 0.4
SOFTENING_RADII = (0.15, 1.1)
SHARPENING_GAINS = (0.5, 4)
Shares = Sequence[tuple[float, Callable[[Tensor], Tensor]]]
_HARMLESS = Hardening()


def vary(images: Tensor, settings: Augment) -> Tensor:
    images = on_share(images, settings.mix, _mixed)
    images = on_share(images, settings.resolution_before, _random_resolution)
    images = random_shift(images, round(settings.shift * images.shape[-1]))
    return random_mirror(images) if settings.mirror else images


def handle(images: Tensor, settings: Augment, hostile: Hardening | None = None, filters: Shares = ()) -> Tensor:
    """What happens to a picture on its way to a model, by chance or by a thief's will. A mark has to outlast it.

    An image gets at most one of the `filters` and the noise. Under several, nothing of a patch would be left to learn.
    """
    hostile = hostile or _HARMLESS
    for share, operation in (
        (settings.grey, greyed),
        (settings.bgr, lambda chosen: chosen.flip(1)),
        (hostile.mirror, lambda chosen: chosen.flip(3)),
        (max(settings.crop, hostile.crop), _random_crop),
        (hostile.shift, _random_slide),
        (settings.nudge, lambda chosen: random_shift(chosen, 1)),
        (settings.roll, lambda chosen: chosen.roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3))),
        (settings.resize, _random_rescale),
        (settings.resolution, _random_resolution),
        (hostile.blur, _random_blur),
    ):
        images = on_share(images, share, operation)
    images = on_shares(images, [(hostile.noise, partial(_random_noise, hostile.most_noise)), *filters])
    return on_share(images, settings.jpeg, partial(_random_jpeg, hostile.least_quality))


def _mixed(images: Tensor) -> Tensor:
    return quantise(images.lerp(images.roll(1, 0), torch.rand(len(images), 1, 1, 1, device=images.device) / 2))


def on_share(images: Tensor, share: float, operation: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply an operation to a random share of a batch. The count is fixed, so a GPU never waits for the host."""
    return on_shares(images, [(share, operation)])


def on_shares(images: Tensor, shares: Shares) -> Tensor:
    """Likewise, each to images of its own."""
    if not (wanted := [(count, operation) for share, operation in shares if (count := round(share * len(images)))]):
        return images
    left = torch.randperm(len(images), device=images.device)
    for count, operation in wanted:
        chosen, left = left[:count], left[count:]
        if len(chosen):
            images = images.index_copy(0, chosen, operation(images[chosen]))
    return images


def noise_like(values: Tensor) -> Tensor:
    """Standard normal noise. On a CPU, `randn_like` fills a channels_last tensor several times more slowly."""
    noise = torch.empty_like(values)
    noise.as_strided([noise.numel()], [1]).normal_()
    return noise


def _random_jpeg(least: int, images: Tensor) -> Tensor:
    return jpeg(images, torch.randint(least, BEST_QUALITY + 1, (len(images),), device=images.device))


def _random_slide(images: Tensor) -> Tensor:
    return random_shift(images, round(LONGEST_SLIDE * images.shape[-1]))


def _random_blur(images: Tensor) -> Tensor:
    return quantise(blur(images, images.new_empty(len(images)).uniform_(*BLUR_RADII)))


def _random_noise(most: float, images: Tensor) -> Tensor:
    deviations = images.new_empty(len(images), 1, 1, 1).uniform_(LEAST_NOISE, most)
    return quantise(images + deviations * noise_like(images))


def _random_crop(images: Tensor) -> Tensor:
    size = images.shape[-1]
    side = int(torch.randint(size + 1, round(size / SMALLEST_CROP) + 1, ()))
    mode = ("bilinear", "bicubic")[int(torch.randint(2, ()))]
    return middle(resize(images, side, mode), size, size)


def _random_resolution(images: Tensor) -> Tensor:
    shrunk, soft, sharp = (images[start::3] for start in torch.randperm(3).tolist())
    for part, operation in (
        (shrunk, partial(_random_rescale, smallest=LOWEST_RESOLUTION)),
        (soft, lambda chosen: blur(chosen, chosen.new_empty(len(chosen)).uniform_(*SOFTENING_RADII))),
        (sharp, lambda chosen: sharpen(chosen, chosen.new_empty(len(chosen)).uniform_(*SHARPENING_GAINS))),
    ):
        if len(part):
            part.copy_(quantise(operation(part)))
    return images


def _random_rescale(images: Tensor, smallest: float = SMALLEST_SCALE) -> Tensor:
    size = images.shape[-1]
    small = int(torch.randint(round(smallest * size), size, ()))
    mode = ("bilinear", "bicubic")[int(torch.randint(2, ()))]
    return resize(resize(images, small, mode), size, mode)
