"""Tensors that are computed slice by slice. If they are large, they lie in a nameless file, and not in memory."""

import math
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, Protocol, TypeVar

import torch
from torch import Tensor

from ntlguard.core.errors import MachineError
from ntlguard.core.progress import progress
from ntlguard.data.cache import cache_folder
from ntlguard.formats.mapped import bytes_of, map_open, view_of
from ntlguard.formats.threads import SLICE, WORTH_THREADS, in_parallel, row_slices

MOST_IN_MEMORY = 2**28
_ALIGNMENT = 64
_PER_TASK = 8
Name = TypeVar("Name", bound=Hashable)


class Like(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> torch.dtype: ...


@contextmanager
def using_the_cache() -> Iterator[str]:
    """Yield the folder for large temporary files. It is not the system's, which may be held in memory."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        yield str(cache_folder())
    except OSError as error:
        raise MachineError(
            f"{cache_folder()}: a temporary file could not be written ({error.strerror or error}).",
            "Free some space, or point NTLGUARD_CACHE to a larger disk.",
        ) from error


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """It has no name, so a killed run leaves nothing. A mapping of it outlasts the block."""
    with using_the_cache() as folder, tempfile.TemporaryFile(dir=folder) as file:
        yield file


def spooled(
    like: Mapping[Name, Like], make: Callable[[Name, slice], Tensor], label: str | None = None, most: int = SLICE
) -> dict[Name, Tensor]:
    """Return tensors of these shapes and dtypes. `make` gives some rows of one, of up to `most` values."""
    counts = {name: math.prod(info.shape) for name, info in like.items()}
    sizes = [-(-counts[name] * info.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT for name, info in like.items()]
    if sum(sizes) <= MOST_IN_MEMORY:
        found = {name: torch.empty(info.shape, dtype=info.dtype) for name, info in like.items()}
        _fill(like, lambda name, rows: _copy(found[name][rows], make(name, rows)), label, most)
        return found
    starts, lock = dict(zip(like, accumulate(sizes, initial=0), strict=False)), threading.Lock()

    def write(name: Name, rows: slice) -> None:
        content = bytes_of(make(name, rows).to(like[name].dtype))
        with lock:
            file.seek(starts[name] + rows.start * math.prod(like[name].shape[1:]) * like[name].dtype.itemsize)
            file.write(content)

    with scratch_file() as file:
        _fill(like, write, label, most)
        whole = map_open(file)
    return {name: view_of(whole[starts[name] :], info.dtype, info.shape) for name, info in like.items()}


def in_order(tensors: Mapping[Name, Tensor]) -> dict[Name, Tensor]:
    """The same tensors, contiguous."""
    permuted = {name: tensor for name, tensor in tensors.items() if not tensor.is_contiguous()}
    return {**tensors, **spooled(permuted, lambda name, rows: permuted[name][rows])}


def _copy(target: Tensor, values: Tensor) -> None:
    target.copy_(values.reshape(target.shape))


def _fill(like: Mapping[Name, Like], put: Callable[[Name, slice], None], label: str | None, most: int) -> None:
    jobs = [(name, rows) for name, info in like.items() for rows in row_slices(info.shape, most)]
    is_large = sum(math.prod(info.shape) for info in like.values()) >= WORTH_THREADS
    step, threads = (_PER_TASK, None) if most <= SLICE else (1, 4)

    def work(start: int) -> int:
        for name, rows in jobs[start : start + step]:
            put(name, rows)
        return len(jobs[start : start + step])

    with progress(label or "", len(jobs), brief=True, shown=bool(label) and is_large) as advance:
        for count in in_parallel(work, range(0, len(jobs), step), threads if is_large else 1):
            advance(count)
