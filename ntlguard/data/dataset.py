"""Labelled images, in memory or mapped from a file."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SMALL_GREY_SIDE = 40
UNLABELLED = -1
NO_CLASSES = ("(unlabelled)",)


@dataclass(frozen=True)
class Mapped:
    """Some rows of a file of decoded images. Indexing it reads nothing; `np.asarray` does."""

    store: NDArray[np.uint8]
    digests: NDArray[np.bytes_]
    """One for each row of `store`."""
    rows: NDArray[np.int64]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.store.shape[1:]

    def __getitem__(self, index: NDArray[np.int64] | slice) -> "Mapped":
        return Mapped(self.store, self.digests, self.rows[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.store[self.rows], dtype)


def round_robin(labels: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """The index of the first image of each class, then of the second of each, and so on, up to `count`."""
    order = np.argsort(labels, kind="stable")
    ranked = labels[order]
    turn = np.arange(len(order)) - np.searchsorted(ranked, ranked)
    return order[np.argsort(turn, kind="stable")[:count]]


@dataclass(frozen=True)
class Split:
    images: NDArray[np.uint8] | Mapped
    """N x H x W x 1 (grey) or N x H x W x 3 (RGB)."""
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: NDArray[np.int64] | slice) -> "Split":
        return Split(self.images[index], self.labels[index])

    def round_robin(self, count: int) -> "Split":
        return self.take(round_robin(self.labels, count))

    def sample(self, count: int) -> "Split":
        """Up to `count` at random, in their order. Every call gives the same ones."""
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self))[:count]))

    def digest(self) -> str:
        images = self.images
        digest = hashlib.sha256(self.labels.tobytes())
        digest.update(np.ascontiguousarray(images.digests[images.rows] if isinstance(images, Mapped) else images).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class HeldOut:
    """Another domain's test images, numbered by the model's classes. No task ever trains on one."""

    name: str
    test: Split


def kind_of(sample: Iterable[NDArray[np.uint8]], names: Sequence[str]) -> str:
    """`glyphs` for digit-like data, otherwise `natural`. A recipe picks its backbone by this."""
    characters = bool(names) and all(len(name) == 1 for name in names)
    small_and_grey = (max(one.shape[:2]) <= SMALL_GREY_SIDE and (one == one[..., :1]).all() for one in sample)
    return "glyphs" if characters or all(small_and_grey) else "natural"


@dataclass(frozen=True, kw_only=True)
class Dataset:
    name: str
    """What finds this data again: its catalogue name or its absolute path."""
    classes: tuple[str, ...]
    train: Split
    test: Split
    named_classes: bool = True
    """False where the data has no class names, so that the label numbers stand in."""
    stand_ins: bool = False
    """Whether its labels are a model's answers."""

    @property
    def kind(self) -> str:
        return kind_of(self.pictures(), self.classes if self.named_classes else ())

    def pictures(self) -> Iterator[NDArray[np.uint8]]:
        """A few of the training images, as they are."""
        return iter(np.asarray(self.train.images[:: max(1, len(self.train) // 256)]))


def without_labels(data: Dataset) -> Dataset:
    train, test = (Split(split.images, np.zeros_like(split.labels)) for split in (data.train, data.test))
    return Dataset(name=data.name, classes=NO_CLASSES, train=train, test=test)
