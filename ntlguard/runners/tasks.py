"""What a model's answer is, and so what it means for an answer to change."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.spec import ModelSpec
from ntlguard.data.geometry import quantise

_WARP = 0.2
Reader = Callable[[Any], Tensor]
"""From whatever a model returns for a batch, to its task's outputs."""


class ModelTask(ABC):
    answer = "answers"
    """What they are called, in the plural."""

    @abstractmethod
    def accepts(self, spec: ModelSpec) -> bool: ...

    def inputs(self, images: Tensor) -> Tensor:
        """Vary training images, always alike, so that the model is about as unsure of them as of new ones."""
        generator = torch.Generator().manual_seed(0)
        maps = torch.eye(2, 3) + _WARP * (2 * torch.rand(len(images), 2, 3, generator=generator) - 1)

        def warp(batch: Tensor, affine: Tensor) -> Tensor:
            grid = F.affine_grid(affine, list(batch.shape), align_corners=False)
            return quantise(F.grid_sample(batch.float(), grid, padding_mode="border", align_corners=False)).byte()

        return torch.cat(list(map(warp, images.split(64), maps.split(64))))

    @abstractmethod
    def answers(self, outputs: Tensor) -> Tensor:
        """Return what a user would act on, for each image."""

    def margins(self, outputs: Tensor, of: Tensor | None = None) -> Tensor:
        """Return how far each image's answer is from changing. With `of`, the answer is that of those outputs."""
        raise NotImplementedError

    def changed(self, before: Tensor, after: Tensor) -> Tensor:
        """Return, for each image, whether its answer changed."""
        return self.answers(before) != self.answers(after)


class Classification(ModelTask):
    def accepts(self, spec: ModelSpec) -> bool:
        return True

    def answers(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def margins(self, outputs: Tensor, of: Tensor | None = None) -> Tensor:
        first, second = outputs.gather(1, (outputs if of is None else of).topk(2).indices).T
        return first - second


class CountedTask(ModelTask):
    """Its answers have no margins, so a strength is found by counting those that change."""

    called: str
    """A model of this task, with its article."""

    def accepts(self, spec: ModelSpec) -> bool:
        return False  # Only a classifier has a spec.

    @abstractmethod
    def reader(self, outputs: Any) -> Reader | None:
        """Return what reads a model that gave these outputs, if they are of this task."""


def arrays_in(outputs: Any) -> list[Tensor]:
    """The floats among a model's outputs, in order, however they are nested."""
    if isinstance(outputs, Tensor | np.ndarray):
        tensor = torch.as_tensor(outputs)
        return [tensor.float().cpu()] if tensor.is_floating_point() else []
    members = outputs.values() if isinstance(outputs, Mapping) else outputs if isinstance(outputs, list | tuple) else ()
    return [array for member in members for array in arrays_in(member)]
