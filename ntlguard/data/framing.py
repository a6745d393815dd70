"""Give pictures, or a whole data set, a model's view: its resize and its centre crop."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.framing import Framing
from ntlguard.data.dataset import Dataset, Split
from ntlguard.data.folder import Folder
from ntlguard.data.geometry import resize
from ntlguard.data.pixels import prepare, require_fits

# Of a longer strip only the middle is resized: all of it, enlarged, could fill the memory.
_LONGEST_ASPECT = 8


def frame(images: Tensor, framing: Framing) -> Tensor:
    """N x C x H x W floats. The arithmetic is that of torchvision's Resize and CenterCrop."""
    shape = framing.sides
    if framing.keep_aspect:
        shorter = min(images.shape[-2:])
        images = middle(images, *(min(length, _LONGEST_ASPECT * shorter) for length in images.shape[-2:]))
        height, width = images.shape[-2:]
        if framing.width:  # timm's, since torchvision has none for this.
            ratio = min(height / shape[0], width / shape[1])
            shape = round(height / ratio), round(width / ratio)
        else:
            shape = framing.side * height // shorter, framing.side * width // shorter
    return middle(resize(images, shape, framing.interpolation), *framing.shape, round_down=framing.round_down)


def middle(images: Tensor, height: int, width: int, *, round_down: bool = False) -> Tensor:
    top, left = (_before(margin, round_down) for margin in (images.shape[-2] - height, images.shape[-1] - width))
    return images[..., top : top + height, left : left + width]


def _before(margin: int, round_down: bool) -> int:
    return margin // 2 if round_down else round(margin / 2)


def with_margin(images: Tensor, framing: Framing) -> Tensor:
    """Framed images, padded so that framing them again gives the same pixels."""
    rows, columns = (side - kept for side, kept in zip(framing.sides, framing.shape, strict=True))
    top, left = _before(rows, framing.round_down), _before(columns, framing.round_down)
    return F.pad(images, (left, columns - left, top, rows - top), "replicate") if rows or columns else images


def fit(picture: NDArray[np.uint8], framing: Framing) -> NDArray[np.uint8]:
    """H x W x 3, to the model's size. A large picture goes a channel at a time, since it is huge in floats."""
    groups = [picture] if picture.size < 2**20 else np.split(picture, 3, axis=2)
    planes = (torch.from_numpy(group.transpose(2, 0, 1).astype(np.float32, order="C")) for group in groups)
    return torch.cat([frame(plane[None], framing)[0] for plane in planes]).byte().permute(1, 2, 0).numpy()


def framed(data: Dataset | Folder, framing: Framing, most_training: int | None = None) -> Dataset:
    """Data that needs at most a plain stretch to be the model's input. `most_training` spares work on the rest."""
    if isinstance(data, Folder):
        return data.decoded(framing, fit, most_training)

    def view(split: Split) -> Split:
        require_fits(split, framing.shape, data.name)
        if framing.plain or not len(split):
            return split
        images = prepare(split, framing.shape, fit=lambda chunk: frame(chunk, framing)).images
        return Split(images[:, : split.images.shape[3]].permute(0, 2, 3, 1).numpy(), split.labels)

    train = data.train if most_training is None else data.train.round_robin(most_training)
    return replace(data, train=view(train), test=view(data.test))
