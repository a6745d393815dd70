"""What a protection gives the loop (batches), and what a method gives it (phases)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor, nn

from ntlguard.core.config.settings import Schedule
from ntlguard.training.muon import Whitenings

ANCHOR = 0


@dataclass(frozen=True)
class Batch:
    """Pixels (0 to 255) and labels from both streams. The blocked stream may be empty."""

    allowed: Tensor
    allowed_labels: Tensor
    blocked: Tensor
    blocked_labels: Tensor
    domains: Tensor | None = None
    """In adaptation, each image's domain, in the order of `joined`. The others are drawn towards domain ANCHOR."""
    rehearse: "Callable[[], Rehearsal] | None" = None
    """Draws more images, for a method that trains against tampering."""
    elapsed: float = 0
    """How far the phase has come, from 0 to 1."""
    step: int = 0
    plain: Tensor | None = None
    """The allowed images before any decoy or handling."""
    context: Tensor | None = None
    """More images for the same forward pass. `joined` puts them first, and `split` drops their outputs."""
    marks: Tensor | None = None
    """Which of a key's marks each blocked image carries."""
    emphasis: Mapping[str, float] = field(default_factory=dict)
    """Factors on this step's losses, by name."""

    def joined(self) -> Tensor:
        """Both streams for one forward pass, so that BatchNorm cannot tell them apart in training only."""
        return torch.cat([*([] if self.context is None else [self.context]), self.allowed, self.blocked])

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Undo `joined`."""
        allowed, blocked = self.without_context(outputs).split([len(self.allowed), len(self.blocked)])
        return allowed, blocked

    def without_context(self, outputs: Tensor) -> Tensor:
        return outputs if self.context is None else outputs[len(self.context) :]


@dataclass(frozen=True)
class Rehearsal:
    batch: Batch
    """Its allowed stream is empty where the thief has no use for that stream."""
    seen: int
    """This many images, from the first, are of the kind that the thief holds."""
    untouched: bool = False
    """Whether the thief takes the model as it ships."""


class Streams(Protocol):
    @property
    def images(self) -> int:
        """How many allowed images make one epoch."""

    def draw(self, schedule: Schedule, step: int, steps: int) -> Batch:
        """The batch for this one of a phase's `steps`, on the training device."""

    def state(self) -> dict[str, Tensor]:
        """What, beside the random generators, decides the coming batches."""

    def restore(self, state: dict[str, Tensor]) -> None: ...


@dataclass(frozen=True)
class Update:
    """One optimiser step: `objective(batch)` returns named, weighted losses, and their sum moves `parameters`."""

    objective: nn.Module
    parameters: Sequence[nn.Parameter]
    whitening: Whitenings = field(default_factory=dict)
    """For those of them that Muon moves in other coordinates."""


@dataclass(frozen=True, kw_only=True)
class Phase:
    name: str
    schedule: Schedule
    updates: Sequence[Update]
    """Run in this order on every batch."""
    frozen: Sequence[nn.Module] = ()
    """Kept in evaluation mode."""
    section: str | None = None
    """The settings that schedule it, where they go by another name than the phase."""
    may_stop: bool = False
    """Whether it is cut short, or gets further rounds, by whether the protection has taken."""


def trainable(module: nn.Module, backbone: nn.Module, schedule: Schedule) -> list[nn.Parameter]:
    """The module's parameters, less the early layers of `backbone` that the schedule leaves alone."""
    layers = list(backbone.parameters())
    held = set(layers[: int(schedule.frozen_share * len(layers))])
    return [parameter for parameter in module.parameters() if parameter not in held]
