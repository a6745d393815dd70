"""Tensors as views of a file's bytes. A large file is mapped, so it takes no memory but the system's file cache.

A mapping is read-only, since a writable one counts as memory. So no code may change a file's tensor in place.
"""

import errno
import math
import mmap
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import torch
from torch import Tensor

from ntlguard.core.files import read_start
from ntlguard.formats.refusals import require_model_size
from ntlguard.formats.threads import row_slices

# A mapping holds its file open, and a process may hold only about a thousand.
SMALLEST_MAPPED = 2**24
_MOST_DIMENSIONS = 32


def map_file(path: Path, smallest: int | None = None) -> memoryview:
    read_start(path, 64, "model")
    require_model_size(path, size := os.path.getsize(path))
    if size < (smallest or SMALLEST_MAPPED):
        return memoryview(bytearray(read_start(path, size, "model")))
    with path.open("rb") as file:
        return map_open(file)


def map_open(file: IO[bytes]) -> memoryview:
    file.flush()
    try:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError from error
        raise


def part_of(content: memoryview, start: int, size: int) -> memoryview:
    if not 0 <= start <= start + size <= len(content):
        raise ValueError("a tensor lies outside the file")
    return content[start : start + size]


def checked_shape(given: Sequence[object]) -> tuple[int, ...]:
    shape = tuple(size for size in given[: _MOST_DIMENSIONS + 1] if isinstance(size, int) and size >= 0)
    if len(shape) != len(given) or len(shape) > _MOST_DIMENSIONS or math.prod(filter(None, shape)) >= 2**48:
        raise ValueError("a tensor has an impossible shape")
    return shape


def view_of(content: memoryview, dtype: torch.dtype, shape: Sequence[int] | None = None) -> Tensor:
    """The start of these bytes as a tensor. Without a shape, as many values as they hold."""
    shape = (len(content) // dtype.itemsize,) if shape is None else checked_shape(shape)
    if not (count := math.prod(shape)):
        return torch.empty(shape, dtype=dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        return torch.frombuffer(part_of(content, 0, count * dtype.itemsize), dtype=dtype).view(shape)


def bytes_of(tensor: Tensor) -> memoryview:
    """Its values in order. They are copied only if it is not contiguous."""
    flat = tensor.detach().contiguous().flatten()
    return flat.as_strided([len(flat)], [1]).view(torch.uint8).numpy().data


def bytes_in_turn(tensor: Tensor) -> Iterator[memoryview]:
    """The same, with never more than a slice copied."""
    if tensor.is_contiguous():
        yield bytes_of(tensor)
    else:
        yield from (bytes_of(tensor[rows]) for rows in row_slices(tensor.shape))


def storage_order(view: Tensor) -> list[int]:
    return sorted(range(view.ndim), key=lambda axis: -view.stride()[axis])
