"""Magnitude pruning, for the audit's attack and for hardening's rehearsal of it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def pruned(model: nn.Module, share: float, *, per_layer: bool, sample: int | None = None) -> dict[str, Tensor]:
    """The model's weight tensors by name, less the smallest `share` of each, or of them all. Gradients pass through.

    With `sample`, each threshold is estimated from about that many weights, which is quick enough for every step.
    """
    weights = {name: weight for name, weight in model.named_parameters() if weight.ndim > 1}
    kept: dict[str, Tensor] = {}
    for group in [{name: weight} for name, weight in weights.items()] if per_layer else [weights]:
        sizes = [weight.detach().abs() for weight in group.values()]
        threshold = _threshold(sizes, share, sample)
        kept |= {name: weight * (size > threshold) for (name, weight), size in zip(group.items(), sizes, strict=True)}
    return kept


def _threshold(sizes: Sequence[Tensor], share: float, sample: int | None) -> Tensor:
    count = sum(size.numel() for size in sizes)
    if sample is None:
        return torch.cat([size.flatten().cpu() for size in sizes]).kthvalue(max(1, int(share * count))).values
    return torch.cat([size.flatten()[:: count // sample | 1] for size in sizes]).quantile(share)
