"""Optimisers and their schedule."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from ntlguard.config.settings import Optimiser, Schedule

WARM_UP = 0.15
# With `relative`, weights of this root mean square get the plain rate.
USUAL_WEIGHT = 0.05
SCALE_RANGE = (0.1, 2.5)


def count_steps(schedule: Schedule, images: int, cap: int | None, processes: int = 1) -> int:
    steps = schedule.steps or math.ceil((schedule.epochs or 1) * images / (schedule.allowed_batch * processes))
    return min(steps, cap or steps)


def one_cycle(step: int, steps: int) -> float:
    """The share of the peak learning rate: a linear rise, then a linear fall."""
    position = (step + 0.5) / steps
    return min(position / WARM_UP, (1 - position) / (1 - WARM_UP))


def new_optimiser(parameters: Sequence[nn.Parameter], settings: Optimiser) -> torch.optim.Optimizer:
    """Weights come first, in a group each if their rates differ. Biases and normalisation layers are the last group."""
    weights = [parameter for parameter in parameters if parameter.ndim > 1]
    groups = [
        {"params": group, "weight_decay": settings.weight_decay}
        for group in ([[weight] for weight in weights] if settings.relative else [weights])
    ]
    groups.append({"params": [parameter for parameter in parameters if parameter.ndim <= 1], "weight_decay": 0.0})
    if settings.name == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
    return torch.optim.AdamW(groups, betas=(settings.momentum, 0.99), fused=True)


def rate_scales(optimiser: torch.optim.Optimizer, settings: Optimiser, bias_rate: float = 1) -> list[float]:
    """A factor on each group's rate."""
    if not settings.relative:
        return [1.0, bias_rate]
    sizes = (group["params"][0].detach().square().mean().sqrt() for group in optimiser.param_groups[:-1])
    return [*(float((size / USUAL_WEIGHT).clamp(*SCALE_RANGE)) for size in sizes), bias_rate]
