"""The images of a marking: those that choose its strength, those that check it, and those that are kept."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ntlguard.core.framing import Shape, as_shape
from ntlguard.data.dataset import Dataset
from ntlguard.data.pixels import Labelled, prepare
from ntlguard.keys.patterns import add_patch
from ntlguard.models.runners import Outputs, Runner
from ntlguard.ownership.evidence.scores import LOOKS
from ntlguard.ownership.marking.budget import most_changes

MOST_IMAGES = 4000
_MOST_LARGE_IMAGES, _SMALL_SIDE = 2400, 32
# Where there are too few to count changes, more than this add only time.
_ENOUGH_FOR_CAUTION = 500
_KEPT_BYTES = 2**26


@dataclass(frozen=True, kw_only=True)
class Sample:
    choosing: Tensor
    held_out: Tensor
    """They choose nothing."""
    kept: Labelled
    """For the reference."""
    kept_outputs: Outputs | None = None
    """The unmarked model's, where they are known already."""
    stamp: Tensor | None = None
    blocked: Labelled | None = None
    """Training images on which a protected model must go on failing."""

    @classmethod
    def of(
        cls, data: Dataset, size: int | Shape, budget: float, stamp: Tensor | None = None, *, brief: bool = False
    ) -> "Sample":
        """From data that is framed already. If it has no training split, its other one has to choose.

        `brief`: if there are too few images to count changes, take only a few hundred.
        """
        choosing, held_out = (data.train, data.test) if len(data.train) else (data.test, data.train)
        most = _most_choosing(len(choosing), size, budget) if brief else _most_images(size)
        return cls(
            choosing=prepare(choosing.sample(most), size).images,
            held_out=prepare(held_out.sample(most // 2), size).images,
            kept=images_to_keep(data, size),
            stamp=stamp,
        )

    def run_kept(self, runner: Runner) -> Outputs:
        return runner.with_changes({})(self.stamped(self.kept.images.expand(-1, 3, -1, -1)))

    def stamped(self, images: Tensor) -> Tensor:
        if self.stamp is None:
            return images
        return torch.cat([add_patch(batch, self.stamp).byte() for batch in images.split(64)])


def passes_to_mark(data: Dataset, size: int | Shape, budget: float) -> int:
    """About how many images go through the model: those that choose, also warped, three times, and the rest."""
    most = _most_choosing(len(data.train), size, budget)
    return 6 * min(most, len(data.train)) + 2 * min(most // 2, len(data.test)) + min(_most_kept(size), len(data.train))


def _most_images(size: int | Shape) -> int:
    return MOST_IMAGES if max(as_shape(size)) <= _SMALL_SIDE else _MOST_LARGE_IMAGES


def _most_choosing(images: int, size: int | Shape, budget: float) -> int:
    if max(as_shape(size)) <= _SMALL_SIDE:
        return MOST_IMAGES
    return _ENOUGH_FOR_CAUTION if most_changes(min(_MOST_LARGE_IMAGES, images), budget) is None else _MOST_LARGE_IMAGES


def _most_kept(size: int | Shape) -> int:
    return min(LOOKS[-1], max(LOOKS[0], _KEPT_BYTES // (3 * math.prod(as_shape(size)))))


def images_to_keep(data: Dataset, size: int | Shape) -> Labelled:
    """They are part of the salt, and so shape the model. Held-out images must not."""
    kept = prepare((data.train if len(data.train) else data.test).sample(_most_kept(size)), size)
    is_grey = bool((kept.images == kept.images[:, :1]).all())
    return Labelled(kept.images[:, :1].contiguous(), kept.labels) if is_grey else kept
