"""Random shifts and mirroring."""

import torch
from torch import Tensor

from ntlguard.data.geometry import shift


def random_shift(images: Tensor, most: int) -> Tensor:
    return shift(images, torch.randint(-most, most + 1, (len(images), 2), device=images.device)) if most else images


def random_window(images: Tensor, side: int | None) -> Tensor:
    """A crop of each image, at a place of its own."""
    if side is None or side >= images.shape[-1]:
        return images
    corners = torch.randint(images.shape[-1] - side + 1, (len(images), 2)).tolist()
    return torch.stack([image[:, y : y + side, x : x + side] for image, (y, x) in zip(images, corners, strict=True)])


def random_mirror(images: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5, images.flip(3), images)
