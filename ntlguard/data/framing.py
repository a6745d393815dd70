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
    side = framing.side
    shape = side, side
    if framing.keep_aspect:
        shorter = min(images.shape[-2:])
        images = middle(images, *(min(length, _LONGEST_ASPECT * shorter) for length in images.shape[-2:]))
        shape = side * images.shape[-2] // shorter, side * images.shape[-1] // shorter
    return middle(resize(images, shape, framing.interpolation), framing.size, framing.size)


def middle(images: Tensor, height: int, width: int) -> Tensor:
    top, left = round((images.shape[-2] - height) / 2), round((images.shape[-1] - width) / 2)
    return images[..., top : top + height, left : left + width]


def with_margin(images: Tensor, framing: Framing) -> Tensor:
    """Framed images, padded so that framing them again gives the same pixels."""
    margin = framing.side - framing.size
    before = round(margin / 2)
    return F.pad(images, (before, margin - before) * 2, "replicate") if margin else images


def fit(picture: NDArray[np.uint8], framing: Framing) -> NDArray[np.uint8]:
    """H x W x 3 to size x size x 3. A large picture goes a channel at a time, since it is huge in floats."""
    groups = [picture] if picture.size < 2**20 else np.split(picture, 3, axis=2)
    planes = (torch.from_numpy(group.transpose(2, 0, 1).astype(np.float32, order="C")) for group in groups)
    return torch.cat([frame(plane[None], framing)[0] for plane in planes]).byte().permute(1, 2, 0).numpy()


def framed(data: Dataset | Folder, framing: Framing, most_training: int | None = None) -> Dataset:
    """Data that needs at most a plain stretch to be the model's input. `most_training` spares work on the rest."""
    if isinstance(data, Folder):
        return data.decoded(framing, fit, most_training)

    def view(split: Split) -> Split:
        require_fits(split, framing.size, data.name)
        if framing.plain or not len(split):
            return split
        images = prepare(split, framing.size, fit=lambda chunk: frame(chunk, framing)).images
        return Split(images[:, : split.images.shape[3]].permute(0, 2, 3, 1).numpy(), split.labels)

    train = data.train if most_training is None else data.train.round_robin(most_training)
    return replace(data, train=view(train), test=view(data.test))
