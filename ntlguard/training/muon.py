"""Muon (Jordan et al., 2024) beside AdamW. It steps alike in every direction, so it finds faint patterns sooner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

# Of the Newton-Schulz iteration, as published with Muon.
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4


@dataclass(frozen=True)
class Whitening:
    """Coordinates in which a layer's usual inputs are white, and each of its outputs has unit size."""

    outputs: Tensor
    channels: Tensor
    """A matrix, or its diagonal."""
    taps: Tensor

    def __call__(self, weights: Tensor) -> Tensor:
        split = weights.reshape(len(weights), len(self.channels), -1) @ self.taps.to(weights)
        channels = self.channels.to(weights)
        mixed = split * channels[:, None] if channels.ndim == 1 else (split.mT @ channels).mT
        return self.outputs.to(weights)[:, None] * mixed.flatten(1)


Whitenings = Mapping[Tensor, Callable[[], Whitening]]


class MuonAdamW(torch.optim.AdamW):
    """Groups with `muon` set get orthogonal steps. A whitened layer's outputs move by about `lr` of their size."""

    def __init__(self, groups: list[dict[str, Any]], whitening: Whitenings, **options: Any) -> None:
        super().__init__(groups, **options)
        # Not before the first step, by when a resumed run has its statistics back.
        self.whitening = {weight: cache(make) for weight, make in whitening.items()}

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in (each_group for each_group in self.param_groups if each_group.get("muon")):
            for weight in (parameter for parameter in group["params"] if parameter.grad is not None):
                weight.sub_(self._direction(weight, group["betas"][0]).view(weight.shape), alpha=group["lr"])
                weight.grad = None  # So AdamW passes it over.
        super().step(closure)

    def _direction(self, weight: nn.Parameter, beta: float) -> Tensor:
        assert weight.grad is not None
        if "momentum" not in self.state[weight]:
            self.state[weight]["momentum"] = torch.zeros_like(weight)
        ahead = weight.grad.lerp(self.state[weight]["momentum"].lerp_(weight.grad, 1 - beta), beta).flatten(1)
        if weight in self.whitening:
            whiten = self.whitening[weight]()
            return whiten(orthogonal(whiten(ahead)))
        return orthogonal(ahead) * max(ahead.shape) ** 0.5


def orthogonal(matrix: Tensor) -> Tensor:
    """With its larger singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonal(matrix.T).T.contiguous()
    (linear, cubic, quintic), matrix = _COEFFICIENTS, matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
