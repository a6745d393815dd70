"""Which tensors take the noise, in a network that we may know nothing about."""

import re
from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

from ntlguard.formats.tensors import sample_of, twins_in

FEWEST_WEIGHTS = 1000
_DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
# Noise in a small tensor changes as many answers as in a large one, and proves less.
_ALWAYS_LARGE = 250_000
_SHARE_MARKED = 0.9
_FEWEST_TENSORS = 3
_FEWEST_ROWS, _SHORTEST_ROW = 4, 16
_FEWEST_VALUES = 5
_NO_LAYER = re.compile(r"(bias|mask|table|token|running_\w+|pos_?emb\w*|position_\w+(\.weight)?|norm\d*\.weight)$")
_HEAD = re.compile(r"(^|\.)(classifier|heads?|logits|last_linear)(\.\w+)?\.weight$|^((module|model)\.)?fc\.weight$")


def layers_to_mark(tensors: Mapping[str, Tensor], head: str | None = None) -> tuple[str, ...]:
    """The large weight tensors, less the first layer and the head. One that has several names is listed once."""
    twins = twins_in(_layers(tensors))
    layers = {name: tensors[name] for name, names in twins.items() if name == min(names)}
    once = {name: tensor for name, tensor in tensors.items() if name in layers or name not in twins}
    spared = {min(twins.get(name, [name])) for name in (head or likeliest_head(once), *_first(layers)) if name}
    sizes = {
        name: tensor.numel()
        for name, tensor in layers.items()
        if name not in spared and tensor.dtype in _DTYPES and _is_dense(tensor)
    }
    ranked = torch.tensor(sorted(sizes.values(), reverse=True))
    if not len(ranked):
        return ()
    count = max(_FEWEST_TENSORS, int((ranked.cumsum(0) < _SHARE_MARKED * ranked.sum()).sum()) + 1)
    least = min(_ALWAYS_LARGE, int(ranked[:count][-1]))
    return tuple(sorted(name for name, size in sizes.items() if size >= least))


def likeliest_head(tensors: Mapping[str, Tensor]) -> str | None:
    """The layer whose outputs no other takes in, or else the last that is named like a head."""
    layers = {name: tensor for name, tensor in _layers(tensors).items() if tensor[0].numel() == tensor.shape[1]}
    inputs = {tensor.shape[1] for tensor in tensors.values() if tensor.ndim > 1}
    outputs = Counter(len(tensor) for tensor in _layers(tensors).values())
    ends = [name for name, tensor in layers.items() if len(tensor) not in inputs and outputs[len(tensor)] == 1]
    named = sorted(filter(_HEAD.search, layers), key=lambda name: (len(name), name))
    return next(reversed([name for name in named if name in ends] or named or ends), None)


def _layers(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: tensor
        for name, tensor in tensors.items()
        if tensor.ndim > 1 and tensor.numel() and not _NO_LAYER.search(name)
    }


def _first(layers: Mapping[str, Tensor]) -> list[str]:
    """Convolutions of one or three channels. Without any, the layers whose inputs no other gives."""
    outputs = {len(tensor) for tensor in layers.values()}
    on_pixels = [name for name, tensor in layers.items() if tensor.ndim > 2 and tensor.shape[1] in (1, 3)]
    return on_pixels or [name for name, tensor in layers.items() if tensor.shape[1] not in outputs][:1]


def _is_dense(tensor: Tensor) -> bool:
    """A mask or a table of indices holds only a few different values."""
    if len(tensor) < _FEWEST_ROWS or tensor[0].numel() < _SHORTEST_ROW:
        return False
    return len(sample_of(tensor, 4096).float().unique()) >= _FEWEST_VALUES
