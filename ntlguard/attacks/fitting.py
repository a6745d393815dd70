"""A thief's training, on the one loop."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ntlguard.attacks.base import LabelBudget, Thief
from ntlguard.attacks.suite import LOOP
from ntlguard.core.config.settings import Schedule
from ntlguard.data.augment.geometry import random_shift
from ntlguard.data.pixels import Labelled
from ntlguard.training.loop import Loop
from ntlguard.training.methods.supervised import CrossEntropy
from ntlguard.training.phases import Batch, Phase, Update

_SHIFT = 1 / 16


class RandomBatchSampler:
    """Random batches from images in memory. A label may be anything that an attack keeps per image."""

    def __init__(self, data: Labelled, device: torch.device) -> None:
        self.data = data
        self.device = device

    @property
    def images(self) -> int:
        return len(self.data)

    def take(self, count: int) -> tuple[Tensor, Tensor]:
        index = torch.randperm(len(self.data)).repeat(1 + count // len(self.data))[:count]
        images = self.data.images[index].to(self.device).float()
        return random_shift(images, round(_SHIFT * images.shape[-1])), self.data.labels[index].to(self.device)

    def draw(self, schedule: Schedule, step: int, steps: int) -> Batch:
        images, labels = self.take(schedule.allowed_batch)
        return Batch(images, labels, images[:0], labels[:0])

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        """An attack takes no checkpoints."""


def fit(
    thief: Thief,
    updates: Sequence[Update],
    data: Labelled | RandomBatchSampler,
    steps: int,
    rate: float,
    frozen: Sequence[nn.Module] = (),
) -> None:
    batch, runtime = thief.suite.batch, thief.runtime
    schedule = Schedule(
        steps=steps,
        epochs=None,
        allowed_batch=batch,
        blocked_batch=batch,
        lr=rate,
        frozen_share=0,
        patch_boost=1,
        bias_rate=1,
        most_epochs=None,
        muon=0,
        window=None,
        momentum=None,
        clipped=True,
    )
    loop = Loop(
        networks=nn.ModuleList(update.objective for update in updates),
        streams=data if isinstance(data, RandomBatchSampler) else RandomBatchSampler(data, runtime.device),
        settings=LOOP,
        runtime=runtime,
    )
    loop.run([Phase(name="attack", schedule=schedule, updates=updates, frozen=frozen)])


def learn(
    thief: Thief, model: nn.Module, label_budget: LabelBudget, rate: float, only: nn.Module | None = None
) -> nn.Module:
    """Plain cross-entropy. With `only`, the rest of the model stays as it is, its BatchNorm statistics too."""
    update = Update(CrossEntropy(model, 0), list((model if only is None else only).parameters()))
    fit(thief, [update], label_budget.images, label_budget.steps, rate, frozen=[] if only is None else [model])
    return model
