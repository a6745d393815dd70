"""RandAugment's operations, as in the H-NTL paper's Table 9. Each takes one amount per image, and follows Pillow."""

import torch
from torch import Tensor
from torch.nn import functional as F

GREY = 128


def each(amount: Tensor) -> Tensor:
    return amount[:, None, None, None]


def luma(images: Tensor) -> Tensor:
    return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def blend(start: Tensor, end: Tensor, amount: Tensor) -> Tensor:
    """0 gives `start` and 1 gives `end`. Past 1 it extrapolates."""
    return start + each(amount) * (end - start)


def autocontrast(images: Tensor, share: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    stretched = torch.where(high > low, (images - low) * 255 / (high - low).clamp(min=1), images)
    return blend(images, stretched, share)


def brightness(images: Tensor, factor: Tensor) -> Tensor:
    return images * each(factor)


def color(images: Tensor, factor: Tensor) -> Tensor:
    return blend(luma(images), images, factor)


def contrast(images: Tensor, factor: Tensor) -> Tensor:
    return blend(luma(images).mean((2, 3), keepdim=True), images, factor)


def cutout(images: Tensor, side: Tensor) -> Tensor:
    """`side` is a share of the image's. The square lies wholly inside, at a random place."""
    size = images.shape[-1]
    pixels = (side * size).round()[:, None, None]
    corner = (torch.rand(len(images), 2, 1, device=images.device) * (size + 1 - pixels)).floor()
    along = torch.arange(size, device=images.device)
    rows, columns = ((along >= corner) & (along < corner + pixels)).unbind(1)
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], GREY)


def equalize(images: Tensor, share: Tensor) -> Tensor:
    values = images.flatten(2).long()
    counts = values.new_zeros(*values.shape[:2], 256).scatter_add_(2, values, torch.ones_like(values))
    step = (values.shape[2] - counts.gather(2, values.amax(2, keepdim=True))) // 255
    levels = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    equalized = torch.where(step > 0, levels.gather(2, values), values)
    return blend(images, equalized.view(images.shape).float(), share)


def invert(images: Tensor, share: Tensor) -> Tensor:
    return blend(images, 255 - images, share)


def posterize(images: Tensor, bits: Tensor) -> Tensor:
    step = each(2 ** (8 - bits.floor()))
    return (images / step).floor() * step


def sharpness(images: Tensor, factor: Tensor) -> Tensor:
    rows = images[:, :, :-2] + images[:, :, 1:-1] + images[:, :, 2:]
    smooth = images.clone()
    inner = images[..., 1:-1, 1:-1]
    smooth[..., 1:-1, 1:-1] = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] + 4 * inner) / 13
    return blend(smooth, images, factor)


def solarize(images: Tensor, threshold: Tensor) -> Tensor:
    return torch.where(images >= each(threshold), 255 - images, images)


def rotate(images: Tensor, degrees: Tensor) -> Tensor:
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return _warp(images, {(0, 0): cos, (0, 1): -sin, (1, 0): sin, (1, 1): cos})


def shear_x(images: Tensor, slope: Tensor) -> Tensor:
    return _warp(images, {(0, 1): slope})


def shear_y(images: Tensor, slope: Tensor) -> Tensor:
    return _warp(images, {(1, 0): slope})


def translate_x(images: Tensor, share: Tensor) -> Tensor:
    return _warp(images, {(0, 2): 2 * share})


def translate_y(images: Tensor, share: Tensor) -> Tensor:
    return _warp(images, {(1, 2): 2 * share})


def sampling_grid(images: Tensor, entries: dict[tuple[int, int], Tensor]) -> Tensor:
    """Where each pixel comes from, under the identity matrix with these entries replaced. It pivots on the centre."""
    matrices = torch.eye(2, 3, device=images.device).repeat(len(images), 1, 1)
    for (row, column), values in entries.items():
        matrices[:, row, column] = values
    return F.affine_grid(matrices, list(images.shape), align_corners=False)


def _warp(images: Tensor, entries: dict[tuple[int, int], Tensor]) -> Tensor:
    return F.grid_sample(images - GREY, sampling_grid(images, entries), "nearest", align_corners=False) + GREY
