"""The images of a marking: those that choose its strength, those that check it, and those that are kept."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ntlguard.core.framing import Shape, as_shape
from ntlguard.core.progress import progress
from ntlguard.data.dataset import Dataset
from ntlguard.data.pixels import Labelled, prepare
from ntlguard.evidence.budget import FidelityBudget, most_changes
from ntlguard.evidence.scores.detect import LOOKS
from ntlguard.formats.tensors import tensor_digest
from ntlguard.runners import task_of
from ntlguard.runners.base import Outputs, Runner
from ntlguard.vault.keys.patterns import add_patch

MOST_IMAGES = 4000
_MOST_LARGE_IMAGES, _SMALL_SIDE = 2400, 32
# Where there are too few to count changes, more than this add only time.
_ENOUGH_FOR_CAUTION = 500
_KEPT_BYTES = 2**26


@dataclass(frozen=True, kw_only=True)
class CalibrationSet:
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
    ) -> "CalibrationSet":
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


@dataclass(kw_only=True)
class Calibration:
    """A model on the images that choose the strengths: as they are, varied, and blocked if it is protected."""

    runner: Runner
    sample: CalibrationSet
    images: Tensor
    before: Outputs
    after: Outputs
    """With the changes so far. Each kind brings it up to date."""
    allowance: FidelityBudget

    @classmethod
    def of(cls, runner: Runner, sample: CalibrationSet, budget: float) -> "Calibration":
        task, blocked = task_of(runner.spec), sample.blocked or Labelled(sample.choosing[:0], torch.zeros(0))
        images = torch.cat([*map(sample.stamped, (sample.choosing, task.inputs(sample.choosing))), blocked.images])
        before = forward_in_batches(runner.with_changes({}), images, "unmarked")
        allowance = FidelityBudget(before.logits, budget, blocked.labels, task)
        return cls(runner=runner, sample=sample, images=images, before=before, after=before, allowance=allowance)

    @property
    def digest(self) -> str:
        return tensor_digest(
            {"images": self.images, "blocked": self.allowance.blocked_labels, "logits": self.before.logits}
        )


def forward_in_batches(run: Callable[[Tensor], Outputs], images: Tensor, label: str) -> Outputs:
    parts = []
    with progress(label, len(images), brief=True) as advance:
        for batch in images.split(128):
            parts.append(run(batch))
            advance(len(batch))
    return Outputs.join(parts)


def with_head(head: Tensor, change: Tensor, outputs: Outputs) -> tuple[Tensor, Tensor]:
    """The changed head in its own dtype, and its logits. It is linear, so no pass is needed."""
    rounded = (head.double() + change.view(head.shape)).to(head.dtype)
    return rounded, outputs.logits + outputs.features @ (rounded.double() - head.double()).flatten(1).float().T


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
