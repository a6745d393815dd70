"""Work on large tensors in slices that fit the processor's cache, on all cores."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Done = TypeVar("Done")
SLICE = 2**18
# Under this many values, PyTorch's own threads do as well.
WORTH_THREADS = 2**24


def row_slices(shape: Sequence[int], most: int = SLICE) -> list[slice]:
    """Whole rows, of up to `most` values together, or one row if that is longer."""
    rows = shape[0] if shape else 1
    step = max(1, most // max(1, math.prod(shape[1:])))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def in_parallel(work: Callable[[Item], Done], items: Iterable[Item], most_threads: int | None = None) -> Iterator[Done]:
    """Like `map`. Only a few results wait at a time, so the memory does not grow with the number of items."""
    own = torch.get_num_threads()
    if (threads := min(own, most_threads or own)) == 1:
        yield from map(work, items)
        return
    waiting = deque[Future[Done]]()
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(own // threads,)) as pool:
            for item in items:
                waiting.append(pool.submit(work, item))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)
    finally:
        torch.set_num_threads(own)


def in_background(work: Callable[[], Done]) -> Future[Done]:
    """For hashing and writing, which let other threads run."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(work)
    finally:
        pool.shutdown(wait=False)
