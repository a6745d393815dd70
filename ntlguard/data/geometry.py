"""Rounding, resizing and shifting, on N x 3 x H x W floats that hold 0 to 255."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.framing import Shape, as_shape


def quantise(images: Tensor) -> Tensor:
    """Clip and round (halves up) to what an 8-bit file holds. The result stays a float tensor."""
    return (images + 0.5).floor_().clamp_(0, 255)


def resize(images: Tensor, size: int | Shape, mode: str = "bicubic", *, rounded: bool = True) -> Tensor:
    """Stretch to size x size, or to (height, width), with Pillow's filters."""
    shape = as_shape(size)
    if images.shape[-2:] == shape:
        return images
    if mode == "nearest":
        return F.interpolate(images, size=shape, mode="nearest-exact")
    stretched = F.interpolate(images, size=shape, mode=mode, antialias=True)
    return quantise(stretched) if rounded else stretched


def grey(images: Tensor) -> Tensor:
    """One channel, with Pillow's weights. It is not rounded."""
    red, green, blue = images.split(1, -3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def shift(images: Tensor, offsets: Tensor) -> Tensor:
    """Move each image by its (down, right) offset in pixels, repeating the edge."""
    count, _, height, width = images.shape
    device = images.device
    rows = (torch.arange(height, device=device) - offsets[:, :1]).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) - offsets[:, 1:]).clamp(0, width - 1)
    source = (torch.arange(count, device=device)[:, None, None] * height + rows[:, :, None]) * width + columns[:, None]
    pixels = images.permute(0, 2, 3, 1).reshape(-1, 3).index_select(0, source.flatten())
    return pixels.view(count, height, width, 3).permute(0, 3, 1, 2)
