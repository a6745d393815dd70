"""Training images, a batch at a time."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from ntlguard.augment.handling import vary
from ntlguard.config.settings import Settings
from ntlguard.data.dataset import Mapped, Split
from ntlguard.data.pixels import prepare

# Up to this many bytes of a folder's images are kept on a GPU. More are read from the disk, batch by batch.
_MOST_ON_A_GPU = 2**31


class Sampler(ABC):
    """A source of batches that a checkpoint has to remember."""

    @abstractmethod
    def take(self, count: int) -> tuple[Tensor, Tensor]:
        """Pixels and labels, on the training device."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def restore(self, state: dict[str, Tensor]) -> None: ...


class BatchSampler(Sampler):
    """Endless shuffled epochs over training images that stay uint8 until they are drawn."""

    def __init__(self, split: Split, settings: Settings, device: torch.device) -> None:
        if settings.max_images and len(split) > settings.max_images:
            split = split.take(torch.randperm(len(split))[: settings.max_images].numpy())
        self._images: Tensor | Mapped
        if isinstance(split.images, Mapped) and (device.type == "cpu" or np.prod(split.images.shape) > _MOST_ON_A_GPU):
            self._images, self.labels = split.images, torch.tensor(split.labels)
        else:
            held = prepare(split, settings.size, device)
            self._images, self.labels = held.images, held.labels
        self._augment = settings.augment
        self._device = device
        self._queue = self.labels[:0]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, count: int) -> tuple[Tensor, Tensor]:
        while len(self._queue) < count:
            self._queue = torch.cat([self._queue, torch.randperm(len(self), device=self._queue.device)])
        index, self._queue = self._queue[:count], self._queue[count:]
        if isinstance(self._images, Mapped):
            images = torch.from_numpy(np.asarray(self._images[index.numpy()])).permute(0, 3, 1, 2).to(self._device)
        else:
            images = self._images[index]
        return vary(images.float(), self._augment), self.labels[index].to(self._device)

    def state(self) -> dict[str, Tensor]:
        return {"queue": self._queue}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._queue = state["queue"].to(self._queue.device)
