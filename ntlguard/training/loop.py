"""The one loop. It owns the optimiser, the schedule, precision and memory layout."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from ntlguard.core.errors import DivergedError
from ntlguard.core.progress import progress
from ntlguard.core.results import PhaseRecord
from ntlguard.core.settings import Optimiser, Schedule, Settings
from ntlguard.runtime import Runtime
from ntlguard.training.phases import Phase, Streams

WARM_UP = 0.15
# Losses reach the host only this often, because each read stalls a GPU.
STEPS_PER_READING = 25


def count_steps(schedule: Schedule, images: int, cap: int | None) -> int:
    steps = schedule.steps or math.ceil((schedule.epochs or 1) * images / schedule.allowed_batch)
    return min(steps, cap or steps)


def one_cycle(step: int, steps: int) -> float:
    """The share of the peak learning rate: a linear rise, then a linear fall."""
    position = (step + 0.5) / steps
    return min(position / WARM_UP, (1 - position) / (1 - WARM_UP))


def run_phase(phase: Phase, streams: Streams, settings: Settings, runtime: Runtime) -> PhaseRecord:
    started = time.monotonic()
    steps = count_steps(phase.schedule, streams.images, settings.max_steps)
    _prepare(phase, runtime)
    optimisers = [_optimiser(update.parameters, settings.optimiser, phase.schedule.lr) for update in phase.updates]
    recent: dict[str, list[Tensor]] = {}
    curve: list[dict[str, float]] = []
    with progress(phase.name, steps) as advance:
        for step in range(steps):
            batch = streams.draw(phase.schedule, step / steps)
            batch = replace(
                batch,
                allowed=batch.allowed.contiguous(memory_format=runtime.layout),
                blocked=batch.blocked.contiguous(memory_format=runtime.layout),
            )
            rate = phase.schedule.lr * (one_cycle(step, steps) if settings.optimiser.one_cycle else 1)
            for update, optimiser in zip(phase.updates, optimisers, strict=True):
                optimiser.zero_grad()
                with runtime.autocast():
                    losses = update.objective(batch)
                torch.stack(list(losses.values())).sum().backward()
                if settings.optimiser.clip_norm:
                    nn.utils.clip_grad_norm_(update.parameters, settings.optimiser.clip_norm)
                for group in optimiser.param_groups:
                    group["lr"] = rate
                optimiser.step()
                for name, loss in losses.items():
                    recent.setdefault(name, []).append(loss.detach())
            if (step + 1) % STEPS_PER_READING == 0 or step + 1 == steps:
                means = {name: torch.stack(values).mean().item() for name, values in recent.items()}
                if not all(map(math.isfinite, means.values())):
                    raise _diverged(phase, step + 1)
                curve.append({"step": step + 1, **means})
                recent.clear()
            advance(1)
    for update in phase.updates:
        update.objective.eval().zero_grad()
        if not all(tensor.isfinite().all() for tensor in update.objective.state_dict().values()):
            raise _diverged(phase, steps)
    return PhaseRecord(name=phase.name, steps=steps, seconds=time.monotonic() - started, curve=curve)


def _prepare(phase: Phase, runtime: Runtime) -> None:
    for update in phase.updates:
        runtime.place(update.objective).train().requires_grad_(False)
    for update in phase.updates:
        for parameter in update.parameters:
            parameter.requires_grad_(True)
    for module in phase.frozen:
        module.eval()


def _optimiser(parameters: Sequence[nn.Parameter], settings: Optimiser, lr: float) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if settings.name == "sgd":
        return torch.optim.SGD(groups, lr, momentum=settings.momentum, fused=True)
    return torch.optim.AdamW(groups, lr, betas=(settings.momentum, 0.99), fused=True)


def _diverged(phase: Phase, step: int) -> DivergedError:
    return DivergedError(
        f"Training diverged: a loss or a weight was no longer finite by step {step} of the '{phase.name}' phase. "
        f"No model was written. Lower {phase.name}.lr, or set optimiser.clip_norm, in a --config file."
    )
