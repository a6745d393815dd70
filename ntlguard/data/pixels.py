"""From decoded images to the uint8 tensors that training and evaluation work on."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.framing import Shape, as_shape, spelled_size
from ntlguard.core.limits import MAX_DATA_BYTES
from ntlguard.data.cache import blank
from ntlguard.data.dataset import Mapped, Split
from ntlguard.data.geometry import resize

_VALUES_PER_CHUNK = 2**23


@dataclass(frozen=True)
class Labelled:
    images: Tensor
    """uint8, N x 3 x size x size."""
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)


def require_fits(split: Split, size: int | Shape, origin: str) -> None:
    if len(split) * split.images.shape[3] * math.prod(as_shape(size)) > MAX_DATA_BYTES:
        raise InputError(
            f"{origin}: {len(split):,} images at {spelled_size(size)} px need over {MAX_DATA_BYTES >> 30} GiB.",
            "Use fewer images or a smaller --size.",
        )


def as_png(image: Tensor) -> bytes:
    """3 x H x W pixels, with no loss and no metadata."""
    content = io.BytesIO()
    Image.fromarray(image.byte().permute(1, 2, 0).numpy()).save(content, "PNG")
    return content.getvalue()


def prepare(
    split: Split, size: int | Shape, device: torch.device | str = "cpu", fit: Callable[[Tensor], Tensor] | None = None
) -> Labelled:
    """Stretch once, or apply `fit`. Grey images keep one channel in memory, seen as three."""
    count, height, width, channels = split.images.shape
    shape = count, *as_shape(size), channels
    room = blank(*shape) if isinstance(split.images, Mapped) else np.empty(shape, np.uint8)
    images = torch.from_numpy(room).permute(0, 3, 1, 2)
    step = max(1, _VALUES_PER_CHUNK // (channels * max(height * width, shape[1] * shape[2])))
    for start in range(0, count, step):
        chunk = torch.tensor(np.asarray(split.images[start : start + step])).permute(0, 3, 1, 2).float()
        images[start : start + step] = fit(chunk) if fit else resize(chunk, size)
    return Labelled(images.to(device).expand(-1, 3, -1, -1), torch.tensor(split.labels, device=device))
