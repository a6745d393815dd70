"""Random shifts and mirroring."""

import torch
from torch import Tensor

from ntlguard.data.geometry import shift


def random_shift(images: Tensor, most: int) -> Tensor:
    return shift(images, torch.randint(-most, most + 1, (len(images), 2), device=images.device)) if most else images


def random_mirror(images: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5, images.flip(3), images)
