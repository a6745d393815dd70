"""Training images, a batch at a time."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.config.settings import Settings
from ntlguard.data.augment.geometry import random_window
from ntlguard.data.augment.handling import vary
from ntlguard.data.dataset import Mapped, Split
from ntlguard.data.pixels import prepare
from ntlguard.models.runtime import room_for_data, sent_to


class Stateful(ABC):
    """Something behind the batches that a checkpoint has to remember."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def restore(self, state: dict[str, Tensor]) -> None: ...


class Sampler(Stateful):
    @abstractmethod
    def take(self, count: int) -> tuple[Tensor, Tensor]:
        """Pixels and labels, on the training device."""


class BatchSampler(Sampler):
    """Endless shuffled epochs over training images that stay uint8 until they are drawn."""

    def __init__(self, split: Split, settings: Settings, device: torch.device) -> None:
        if settings.max_images and len(split) > settings.max_images:
            split = split.take(torch.randperm(len(split))[: settings.max_images].numpy())
        self._images: Tensor | Mapped
        fits = device.type != "cpu" and len(split) * split.images.shape[3] * settings.size**2 <= room_for_data(device)
        if isinstance(split.images, Mapped) and not fits:  # They are read from the disk, batch by batch.
            self._images, self.labels = split.images, torch.tensor(split.labels)
        else:
            held = prepare(split, settings.size, device if fits else "cpu")
            self._images, self.labels = held.images, held.labels
        self._augment = settings.augment
        self._device = device
        self._queue = self.labels[:0]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, count: int, window: int | None = None) -> tuple[Tensor, Tensor]:
        while len(self._queue) < count:
            self._queue = torch.cat([self._queue, torch.randperm(len(self), device=self._queue.device)])
        index, self._queue = self._queue[:count], self._queue[count:]
        if isinstance(self._images, Mapped):
            images = torch.from_numpy(np.asarray(self._images[index.numpy()])).permute(0, 3, 1, 2)
        else:
            images = self._images[index]
        images = sent_to(self._device, random_window(images, window))
        return vary(images.float(), self._augment), sent_to(self._device, self.labels[index])

    def state(self) -> dict[str, Tensor]:
        return {"queue": self._queue}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._queue = state["queue"].to(self._queue.device)
