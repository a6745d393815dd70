"""Optimisers and their schedule."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ntlguard.core.config.settings import Optimiser, Schedule
from ntlguard.training.muon import MuonAdamW, Whitenings

WARM_UP = 0.15
# With `relative`, weights of this root mean square get the plain rate.
USUAL_WEIGHT = 0.05
SCALE_RANGE = (0.1, 2.5)
# `most_epochs` leaves at least this share of the steps.
LEAST_SHARE = 0.2
# For larger weights, Muon's own products would cost a CPU more than the step.
MOST_ORTHOGONAL = 150_000


def count_steps(schedule: Schedule, images: int, cap: int | None, processes: int = 1) -> int:
    per_epoch = images / (schedule.allowed_batch * processes)
    steps = schedule.steps or math.ceil((schedule.epochs or 1) * images / (schedule.allowed_batch * processes))
    if schedule.most_epochs:
        steps = min(steps, math.ceil(max(schedule.most_epochs * per_epoch, LEAST_SHARE * steps)))
    return min(steps, cap or steps)


def one_cycle(step: int, steps: int) -> float:
    """The share of the peak learning rate: a linear rise, then a linear fall."""
    position = (step + 0.5) / steps
    return min(position / WARM_UP, (1 - position) / (1 - WARM_UP))


def new_optimiser(
    parameters: Sequence[nn.Parameter], settings: Optimiser, muon: float = 0, whitening: Whitenings | None = None
) -> torch.optim.Optimizer:
    """Weights come first, in a group each if their rates differ. Biases and normalisation layers are the last group.

    `muon` is the rate of the weights that Muon takes, as a multiple of the others'.
    """
    whitening = whitening or {}
    small = {parameter for parameter in parameters if parameter.ndim == 4 and parameter.numel() <= MOST_ORTHOGONAL}
    theirs = (set(whitening) or small) if muon and settings.name == "adamw" else set()
    weights = [parameter for parameter in parameters if parameter.ndim > 1 and parameter not in theirs]
    groups: list[dict[str, Any]] = [
        {"params": [parameter], "muon": muon} for parameter in parameters if parameter in theirs
    ]
    groups += [
        {"params": group, "weight_decay": settings.weight_decay}
        for group in ([[weight] for weight in weights] if settings.relative else [weights])
    ]
    groups.append({"params": [parameter for parameter in parameters if parameter.ndim <= 1], "weight_decay": 0.0})
    if settings.name == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
    options: dict[str, Any] = {"betas": (settings.momentum, 0.99), "fused": True}
    return MuonAdamW(groups, whitening, **options) if theirs else torch.optim.AdamW(groups, **options)


def rate_scales(optimiser: torch.optim.Optimizer, settings: Optimiser, bias_rate: float = 1) -> list[float]:
    """A factor on each group's rate."""

    def size(group: dict[str, Any]) -> Tensor:
        return group["params"][0].detach().square().mean().sqrt()

    def scale(group: dict[str, Any]) -> float:
        if isinstance(optimiser, MuonAdamW) and group.get("muon"):
            return group["muon"] * (1 if optimiser.whitening else float(size(group)))
        return float((size(group) / USUAL_WEIGHT).clamp(*SCALE_RANGE)) if settings.relative else 1.0

    return [*map(scale, optimiser.param_groups[:-1]), bias_rate]
