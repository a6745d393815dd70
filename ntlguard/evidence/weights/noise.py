"""The noise that the weights take, in each row's own units."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ntlguard.evidence.reference import Reference
from ntlguard.vault.keys.noise import Noise

KIND = "weights"
_SMALL_KERNEL = 9
# Noise that sums to zero over each kernel moves the logits about half as much, so it can be this much stronger.
_IN_KERNELS = 2
_ALL = slice(0, None)


def noise_for(reference: Reference, noise: Noise) -> Noise:
    return noise.seekable() if reference.has_seekable_noise else noise


def unit_noise(reference: Reference, noise: Noise, name: str, some: slice = _ALL) -> Tensor:
    """What a strength of 1 adds to some rows of a tensor. A weight that is zero stays so, as in a pruned model."""
    stored = reference.tensors[name][some]
    rows = stored.flatten(1)
    drawn = noise_for(reference, noise).stretch(KIND, name, some.start * rows.shape[1], rows.numel())
    # In double precision, so that the order of the sum, which varies with the machine, does not show.
    scales = torch.linalg.vector_norm(rows, dim=1, keepdim=True, dtype=torch.float64) / math.sqrt(rows.shape[1])
    scales *= _IN_KERNELS if is_small_kernel(stored.shape) else 1
    scaled = zero_sum(drawn.view(stored.shape)).flatten(1).mul_(scales.float())
    return scaled.mul_(rows.sign().abs_().float()).view(stored.shape)


def is_small_kernel(shape: Sequence[int]) -> bool:
    return 1 < math.prod(shape[2:]) <= _SMALL_KERNEL


def zero_sum(values: Tensor) -> Tensor:
    """Less each small kernel's mean. Neighbouring inputs are alike, so the mean is what moves the answers most."""
    return values - values.mean(tuple(range(2, values.ndim)), keepdim=True) if is_small_kernel(values.shape) else values
