"""Style operations beyond RandAugment's. Those mostly damage a picture; these make it look like another domain's."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.data.augment.randaugment import blend, each, luma, sampling_grid

# Radii are given for this side, and grow with the image.
_REFERENCE_SIDE = 32


def greyscale(images: Tensor, share: Tensor) -> Tensor:
    return blend(images, luma(images), share)


def blur(images: Tensor, radius: Tensor) -> Tensor:
    return _gaussian(images, radius * images.shape[-1] / _REFERENCE_SIDE)


def sharpen(images: Tensor, gain: Tensor) -> Tensor:
    """Raise the finest detail only, as a better camera would."""
    soft = _gaussian(images, torch.full_like(gain, 0.6))
    return images + each(gain) * (images - soft)


def grain(images: Tensor, deviation: Tensor) -> Tensor:
    return images + each(deviation) * torch.randn_like(images[:, :1])


def zoom_in(images: Tensor, factor: Tensor) -> Tensor:
    grid = sampling_grid(images, {(0, 0): 1 / factor, (1, 1): 1 / factor})
    return F.grid_sample(images, grid, "bilinear", "reflection", align_corners=False)


def zoom_out(images: Tensor, factor: Tensor) -> Tensor:
    """The surroundings are mirrored in, so that no frame gives the operation away."""
    return zoom_in(images, 1 / factor)


def ink(images: Tensor, hardness: Tensor) -> Tensor:
    """Black and white with soft edges, in either polarity, like a scan or a drawing."""
    grey = _gaussian(luma(images), 0.3 + 0.7 * torch.rand_like(hardness))
    deviation, mean = torch.std_mean(grey, (2, 3), keepdim=True)
    standard = (grey - mean) / (deviation + 1)
    # The threshold moves towards the thinner tail, which is the figure. How far sets the weight of the lines.
    skew = standard.pow(3).mean((2, 3), keepdim=True)
    threshold = (2 * skew).clamp(-1, 1) * each(0.5 + 1.7 * torch.rand_like(hardness))
    polarity = each(torch.rand_like(hardness) - 0.5).sign()
    return (127.5 + 127.5 * polarity * each(hardness) * (standard - threshold)).expand_as(images)


def tint(images: Tensor, share: Tensor) -> Tensor:
    """Repaint the shadows in one random colour, and the highlights in another."""
    dark, light = 255 * torch.rand(2, len(images), 3, 1, 1, device=images.device)
    return blend(images, dark + (light - dark) * luma(images) / 255, share)


def backdrop(images: Tensor, amplitude: Tensor) -> Tensor:
    """The difference from a cloud of random colours."""
    cloud = F.interpolate(torch.rand(len(images), 3, 5, 5, device=images.device), images.shape[-2:], mode="bilinear")
    return (images - each(amplitude) * cloud).abs()


def _gaussian(images: Tensor, deviation: Tensor) -> Tensor:
    """As two matrix products, which lets each image have its own radius."""
    along = torch.arange(images.shape[-1], device=images.device)
    weights = ((along[:, None] - along) / each(deviation * math.sqrt(2))).square().neg().clamp(min=-30).softmax(-1)
    return weights @ images @ weights.mT
