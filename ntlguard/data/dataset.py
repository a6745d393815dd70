"""Labelled images in memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SMALL_GREY_SIDE = 40


@dataclass(frozen=True)
class Split:
    images: NDArray[np.uint8]
    """N x H x W x 1 (grey) or N x H x W x 3 (RGB)."""
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: NDArray[np.int64] | slice) -> "Split":
        return Split(self.images[index], self.labels[index])

    def round_robin(self, count: int) -> "Split":
        """The first image of each class, then the second of each, and so on, up to `count`."""
        order = np.argsort(self.labels, kind="stable")
        ranked = self.labels[order]
        turn = np.arange(len(order)) - np.searchsorted(ranked, ranked)
        return self.take(order[np.argsort(turn, kind="stable")[:count]])


@dataclass(frozen=True)
class HeldOut:
    """Another domain's test images, numbered by the model's classes. No task ever trains on one."""

    name: str
    test: Split


@dataclass(frozen=True, kw_only=True)
class Dataset:
    name: str
    """What finds this data again: its catalogue name or its absolute path."""
    classes: tuple[str, ...]
    train: Split
    test: Split
    named_classes: bool = True
    """False where the file has no class names, so that the label numbers stand in."""

    @property
    def kind(self) -> str:
        """`glyphs` for digit-like data, otherwise `natural`. A recipe picks its backbone by this."""
        images = self.train.images
        sample = images[:: max(1, len(images) // 256)]
        small_and_grey = max(images.shape[1:3]) <= SMALL_GREY_SIDE and bool((sample == sample[..., :1]).all())
        characters = self.named_classes and all(len(name) == 1 for name in self.classes)
        return "glyphs" if small_and_grey or characters else "natural"
