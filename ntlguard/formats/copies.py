"""Search any array for a stretch of a layer's weights, in whatever dtype, scale or usual layout.

Whether each value is above the one before survives a cast and a rescaling. So 32 such bits in a row pick the
candidates, at one look per 32 values, and a correlation of the values themselves confirms them.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ntlguard.core.errors import InputError

Leftovers = Iterable[tuple[str, Tensor | bytes]]
"""Arrays by a name for where they lie. Bytes may hold numbers of any type, or as text."""

_WORD = 32
_SHORTEST, _STRETCH, _STRETCHES = 2 * _WORD, 256, 8
_ALIKE = 0.8
_FEWEST_RISES = 3
_CHUNK = 2**22
_FILTER = 2**24
_CANDIDATES = 2**14
# Transposed, channels last, and as Keras and Flax keep a kernel.
_LAYOUTS: dict[int, list[tuple[int, ...]]] = {
    2: [(1, 0)],
    3: [(2, 1, 0)],
    4: [(0, 2, 3, 1), (2, 3, 1, 0)],
    5: [(0, 2, 3, 4, 1)],
}
_DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.uint8)
_NUMBER = re.compile(rb"-?\d{1,20}\.\d{1,30}(?:[eE][-+]?\d{1,3})?")


class WeightSearch:
    def __init__(self, layers: Mapping[str, Tensor]) -> None:
        stretches = [(name, stretch) for name, tensor in layers.items() for stretch in _stretches(tensor)]
        self._names = [name for name, _ in stretches]
        self._lengths = np.array([len(stretch) for _, stretch in stretches])
        self._values = np.zeros((len(stretches), _STRETCH))
        patterns = [np.zeros((3, 0), np.int64)]
        for number, (_, stretch) in enumerate(stretches):
            self._values[number, : len(stretch)] = stretch - stretch.mean()
            rises = np.lib.stride_tricks.sliding_window_view(stretch[1:] > stretch[:-1], _WORD)
            offsets = np.flatnonzero(rises.sum(1) >= _FEWEST_RISES)
            patterns.append(np.stack([_words(rises[offsets].ravel()), np.full(len(offsets), number), offsets]))
        found = np.concatenate(patterns, axis=1)
        self._words, self._stretch, self._offset = found[:, np.unique(found[0], return_index=True)[1]]
        self._filter = np.zeros(_FILTER, bool)
        self._filter[self._words % _FILTER] = True

    def found_in(self, content: Tensor | bytes) -> str | None:
        """The name of a layer whose weights it holds."""
        for array in _readings(content) if len(self._words) else ():
            for start in range(0, len(array) - _SHORTEST + 1, _CHUNK):
                if name := self._found_in(array[start : start + _CHUNK + _STRETCH].float().nan_to_num(0, 0, 0).numpy()):
                    return name
        return None

    def _found_in(self, values: NDArray[np.float32]) -> str | None:
        rises = values[1:] > values[:-1]
        words = _words(rises[: len(rises) // _WORD * _WORD])
        places = np.flatnonzero(self._filter[words % _FILTER])
        known = np.searchsorted(self._words, words[places]).clip(max=len(self._words) - 1)
        hits = np.flatnonzero(self._words[known] == words[places])
        for some in np.array_split(hits, len(hits) // _CANDIDATES + 1):
            stretch, starts = self._stretch[known[some]], _WORD * places[some] - self._offset[known[some]]
            lengths, steps = self._lengths[stretch][:, None], np.arange(_STRETCH)
            theirs = values[(starts[:, None] + steps).clip(0, len(values) - 1)].astype(np.float64) * (steps < lengths)
            theirs = (theirs - theirs.sum(1, keepdims=True) / lengths) * (steps < lengths)
            ours = self._values[stretch]
            alike = (theirs * ours).sum(1) > _ALIKE * np.linalg.norm(theirs, axis=1) * np.linalg.norm(ours, axis=1)
            if alike.any():
                return self._names[stretch[alike.argmax()]]
        return None


def require_no_copies(model: Path, tensors: Mapping[str, Tensor], names: Iterable[str], leftovers: Leftovers) -> None:
    """Refuse to ship anything that still holds the weights of these layers without their noise."""
    search = WeightSearch({name: tensors[name] for name in names})
    for place, content in leftovers:
        if name := search.found_in(content):
            raise InputError(
                f"{model}: {place[:120]} holds the weights of {name[:120]} once more, in a form that cannot take the "
                "noise, so they would ship unmarked.",
                "Take that copy out, or save the weights alone. For a checkpoint, an --out that ends in .safetensors "
                "does that.",
            )


def unchanged(tensors: Mapping[str, Tensor], changed: Collection[str]) -> list[tuple[str, Tensor]]:
    """Those of a model's own other tensors that could be a copy: flat ones, and those that hold a layer whole.

    The rest are layers in their own right, which may well share a pattern, such as that of an identity.
    """
    sizes = {tensors[name].numel() for name in changed}
    longest = max((max(tensors[name].shape) for name in changed), default=0)

    def could_be(tensor: Tensor) -> bool:
        is_flat = tensor.squeeze().ndim == 1 and tensor.numel() > longest
        return is_flat or any(tensor.numel() % size == 0 for size in sizes)

    return [(name, tensor) for name, tensor in tensors.items() if name not in changed and could_be(tensor)]


def _stretches(tensor: Tensor) -> Iterator[NDArray[np.float64]]:
    """Spread over the tensor, so that a shard of it is found too."""
    count = tensor.numel()
    length = min(count, _STRETCH)
    starts = {(count - length) * number // (_STRETCHES - 1) for number in range(_STRETCHES)}
    for order in [tuple(range(tensor.ndim)), *_LAYOUTS.get(tensor.ndim, [])] if count >= _SHORTEST else ():
        for start in sorted(starts):
            yield tensor.detach().permute(order).take(torch.arange(start, start + length)).double().numpy()


def _words(rises: NDArray[np.bool_]) -> NDArray[np.int64]:
    return np.packbits(rises).view("<u4").astype(np.int64)


def _readings(content: Tensor | bytes) -> Iterator[Tensor]:
    """A tensor of bytes may be a whole file, so it is read in every way too."""
    if isinstance(content, Tensor):
        flat = content.detach().resolve_conj().flatten()
        if flat.dtype != torch.uint8:
            yield torch.view_as_real(flat).flatten() if flat.is_complex() else flat
            return
        content = flat.contiguous().numpy().tobytes()
    buffer = bytearray(content)
    for dtype in _DTYPES:
        for offset in range(dtype.itemsize):
            if (count := (len(buffer) - offset) // dtype.itemsize) >= _SHORTEST:
                yield torch.frombuffer(buffer, dtype=dtype, count=count, offset=offset).clone()
    yield torch.tensor(list(map(float, _NUMBER.findall(content))))
