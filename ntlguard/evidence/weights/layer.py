"""A weight tensor as outputs x inputs x kernel. It is read only when it is needed, and a large one only in slabs."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from ntlguard.evidence.weights.layouts import Layout, as_it_is
from ntlguard.formats.tensors import TensorInfo

SLAB = 2**22
CORNER = 32, 256
FEW_ROWS = 16
"""A tensor with fewer has columns too short to be told apart, or to be balanced."""
_SAMPLED_ROWS = 16
_BALANCING_ROUNDS = 8
_SAME_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ALL = slice(None)


class Layer:
    def __init__(self, load: Callable[[], Tensor], layout: Layout, source: str = "") -> None:
        """`source` names the tensor that `load` reads."""
        self.load, self.layout, self.source, self.shape = load, layout, source, layout.shape
        self.size = math.prod(layout.shape)

    @classmethod
    def of(cls, tensor: Tensor, source: str = "") -> "Layer":
        return cls(tensor.detach, as_it_is(tuple(tensor.shape)), source)

    def stored(self) -> Tensor:
        """In its own dtype."""
        return self.layout.view(self.load()).reshape(self.layout.padded)[: self.shape[0], : self.shape[1]]

    def values(self, rows: slice | Tensor = _ALL) -> Tensor:
        return _as_floats(_rows_of(self.stored(), rows))

    def balanced(self, rows: slice | Tensor = _ALL) -> Tensor:
        return balanced(self.values(rows))

    @cached_property
    def sample(self) -> Tensor:
        return self.balanced()[spread_rows(self.shape[0], _SAMPLED_ROWS)]


def is_weight(tensor: Tensor | TensorInfo) -> bool:
    shape = tensor.shape
    return len(shape) > 1 and shape[0] > 1 and tensor.numel() > shape[0] and not tensor.dtype.is_complex


def corner_of(tensor: Tensor, layout: Layout) -> Tensor:
    """The signs at the start of the first rows, with rows of unit length. Nothing else of the tensor is read."""
    rows, columns = min(CORNER[0], layout.shape[0]), min(CORNER[1], math.prod(layout.shape[1:]))
    places = torch.arange(rows)[:, None] * math.prod(layout.padded[1:]) + torch.arange(columns)
    taken = layout.view(tensor).view(_SAME_WIDTH[tensor.itemsize]).take(places).view(tensor.dtype)
    return torch.nn.functional.normalize(_as_floats(taken[..., None])[..., 0].sign())


def balanced(values: Tensor) -> Tensor:
    """Give rows and columns equal sizes (Sinkhorn), in place. That is the same however the channels were rescaled."""
    within_one(values)
    energy, columns = (
        values.square().sum(2) if values.shape[2] > 1 else values[..., 0].square(),
        torch.ones(values.shape[1]),
    )
    for _ in range(_BALANCING_ROUNDS):
        rows = inverse(energy @ columns)
        columns = inverse(rows @ energy)
    return values.mul_(inverse(energy @ columns).sqrt()[:, None, None]).mul_(columns.sqrt()[:, None])


def within_one(values: Tensor) -> Tensor:
    """Scale each row in place, so that no square overflows."""
    return values.div_(values.abs().amax((1, 2), keepdim=True).clamp(min=1e-30))


def spread_rows(rows: int, most: int) -> Tensor:
    return torch.linspace(0, rows - 1, min(rows, most), dtype=torch.float64).long()


def inverse(values: Tensor) -> Tensor:
    """Zero for a dead channel."""
    return torch.where(values > 1e-30, 1 / values, 0)


def _rows_of(stored: Tensor, rows: slice | Tensor) -> Tensor:
    """PyTorch cannot index every dtype, but it can the integers of the same width."""
    return stored.view(_SAME_WIDTH[stored.itemsize])[rows].view(stored.dtype)


def _as_floats(stored: Tensor) -> Tensor:
    found = stored.to(torch.float32, copy=True, memory_format=torch.contiguous_format).nan_to_num_(0, 0, 0)
    # Quantised weights: their scales cancel like any other, and their zero point is about each row's mean.
    return found if stored.is_floating_point() else found.sub_(found.mean((1, 2), keepdim=True))
