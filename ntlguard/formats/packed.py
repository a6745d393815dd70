"""Weights that a file holds in a few bits each. They are decoded one tensor at a time, and only when they are read."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ntlguard.formats.mapped import view_of
from ntlguard.formats.refusals import reading
from ntlguard.formats.spool import MOST_IN_MEMORY, spooled
from ntlguard.formats.tensors import TensorInfo

_FEWEST_FLAT = 1024


class Packed(NamedTuple):
    shape: tuple[int, ...]
    decode: Callable[[], Tensor]
    """It gives that many values, in any shape."""

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32

    def numel(self) -> int:
        return math.prod(self.shape)

    def permute(self, order: Sequence[int]) -> "Packed":
        shape = tuple(self.shape[axis] for axis in order)
        return Packed(shape, lambda: self.decode().reshape(self.shape).permute(list(order)))


class LazyTensors(Mapping[str, Tensor]):
    def __init__(self, members: Mapping[str, Tensor | Packed], path: Path) -> None:
        self.members, self._path = members, path
        self._decoded: dict[str, Tensor] = {}
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> Tensor:
        if isinstance(member := self.members[name], Tensor):
            return member
        with self._lock, reading(self._path):
            if name not in self._decoded:
                room = MOST_IN_MEMORY - 4 * member.numel()
                while self._decoded and sum(tensor.nbytes for tensor in self._decoded.values()) > room:
                    del self._decoded[next(iter(self._decoded))]
                self._decoded[name] = member.decode().reshape(member.shape).float()
            return self._decoded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)


def outline(tensors: Mapping[str, Tensor]) -> dict[str, TensorInfo]:
    """Their shapes and dtypes, for which nothing is decoded."""
    members = tensors.members if isinstance(tensors, LazyTensors) else tensors
    return {name: TensorInfo(tuple(member.shape), member.dtype) for name, member in members.items()}


def holds_weights(tensors: Mapping[str, Tensor]) -> bool:
    return any(info.ndim > 1 or info.numel() >= _FEWEST_FLAT for info in outline(tensors).values())


def bit_fields(content: Tensor, bits: int, *, signed: bool = False, high_first: bool = False) -> Tensor:
    """The integers of this many bits in these bytes, along the last axis."""
    if not 1 <= bits <= 8:
        raise ValueError(f"its weights have {bits} bits each")
    array = content.contiguous().view(torch.uint8).numpy()
    if 8 % bits:
        spread = np.unpackbits(array, -1, bitorder="big" if high_first else "little")
        spread = spread[..., : spread.shape[-1] // bits * bits].reshape(*array.shape[:-1], -1, bits)
        found = np.packbits(spread[..., ::-1] if high_first else spread, -1, bitorder="little")[..., 0]
    else:
        shifts = range(0, 8, bits)[:: -1 if high_first else 1]
        found = np.stack([array >> shift & 2**bits - 1 for shift in shifts], -1).reshape(*array.shape[:-1], -1)
    return torch.from_numpy((found << 8 - bits).view(np.int8) >> 8 - bits if signed else found)


def unpacked(content: memoryview, shape: Sequence[int], bits: int, signed: bool = False) -> Tensor:
    """A tensor whose integers follow one another in these bytes, low bits first."""
    return bit_fields(view_of(content, torch.uint8), bits, signed=signed)[: math.prod(shape)].view(tuple(shape))


def dequantised(values: Tensor, scale: Tensor, zero: Tensor | None = None, block: int | None = None) -> Tensor:
    """Return (values - zero) * scale. Along each axis, each of a parameter's entries serves a block of values.

    `block` is that length, where the last block may be a short one.
    """

    def spread(parameter: Tensor, rows: slice) -> Tensor:
        parameter = parameter.reshape((1,) * (values.ndim - parameter.ndim) + parameter.shape)
        for axis, (own, length) in enumerate(zip(parameter.shape, values.shape, strict=True)):
            if own > 1 and (own < length or axis == 0):
                each = block if block and own < length else -(-length // own)
                parameter = parameter.index_select(axis, torch.arange(length)[slice(None) if axis else rows] // each)
        return parameter.float()

    def decode(_: None, rows: slice) -> Tensor:
        return (values[rows].float() - (0 if zero is None else spread(zero, rows))) * spread(scale, rows)

    return spooled({None: TensorInfo(tuple(values.shape), torch.float32)}, decode)[None]


def along(parameter: Tensor, axis: int, ndim: int) -> Tensor:
    """One value, or one for each channel, in the shape that `dequantised` takes."""
    return parameter.reshape([-1 if own == axis % ndim else 1 for own in range(ndim)])
