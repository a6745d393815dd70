"""What a model's answer is, and so what it means for an answer to change."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.spec import ModelSpec
from ntlguard.data.geometry import quantise

_WARP = 0.2


class ModelTask(ABC):
    @abstractmethod
    def accepts(self, spec: ModelSpec) -> bool: ...

    @abstractmethod
    def inputs(self, images: Tensor) -> Tensor:
        """Vary training images, always alike, so that the model is about as unsure of them as of new ones."""

    @abstractmethod
    def answers(self, outputs: Tensor) -> Tensor:
        """Return what a user would act on, for each image."""

    @abstractmethod
    def margins(self, outputs: Tensor, of: Tensor | None = None) -> Tensor:
        """Return how far each image's answer is from changing. With `of`, the answer is that of those outputs."""

    def changed(self, before: Tensor, after: Tensor) -> Tensor:
        """Return, for each image, whether its answer changed."""
        return self.answers(before) != self.answers(after)


class Classification(ModelTask):
    def accepts(self, spec: ModelSpec) -> bool:
        return True

    def inputs(self, images: Tensor) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        maps = torch.eye(2, 3) + _WARP * (2 * torch.rand(len(images), 2, 3, generator=generator) - 1)

        def warp(batch: Tensor, affine: Tensor) -> Tensor:
            grid = F.affine_grid(affine, list(batch.shape), align_corners=False)
            return quantise(F.grid_sample(batch.float(), grid, padding_mode="border", align_corners=False)).byte()

        return torch.cat(list(map(warp, images.split(64), maps.split(64))))

    def answers(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def margins(self, outputs: Tensor, of: Tensor | None = None) -> Tensor:
        first, second = outputs.gather(1, (outputs if of is None else of).topk(2).indices).T
        return first - second
