"""From decoded images to the uint8 tensors that training and evaluation work on."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ntlguard.augment.geometry import resize
from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_DATA_BYTES
from ntlguard.data.dataset import Split

_VALUES_PER_CHUNK = 2**23


@dataclass(frozen=True)
class Labelled:
    images: Tensor
    """uint8, N x 3 x size x size."""
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)


def require_fits(split: Split, size: int, origin: str) -> None:
    if len(split) * split.images.shape[3] * size * size > MAX_DATA_BYTES:
        raise InputError(
            f"{origin}: {len(split):,} images at {size} px need over {MAX_DATA_BYTES >> 30} GiB. "
            "Use fewer images or a smaller --size."
        )


def fit(picture: NDArray[np.uint8], size: int) -> Tensor:
    """One H x W x 3 picture as uint8, 3 x size x size. A channel at a time, since a photograph is large in floats."""
    planes = (torch.from_numpy(picture[..., channel].astype(np.float32)) for channel in range(3))
    return torch.cat([resize(plane[None, None], size)[0] for plane in planes]).byte()


def prepare(split: Split, size: int, device: torch.device | str = "cpu") -> Labelled:
    """Resize once. Grey images keep one channel in memory, seen as three."""
    count, height, width, channels = split.images.shape
    images = torch.empty(count, size, size, channels, dtype=torch.uint8).permute(0, 3, 1, 2)
    step = max(1, _VALUES_PER_CHUNK // (channels * max(height * width, size * size)))
    for start in range(0, count, step):
        chunk = torch.tensor(split.images[start : start + step]).permute(0, 3, 1, 2)
        images[start : start + step] = resize(chunk.float(), size)
    return Labelled(images.to(device).expand(-1, 3, -1, -1), torch.tensor(split.labels, device=device))
