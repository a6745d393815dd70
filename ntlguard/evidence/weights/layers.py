"""Which tensors take the noise, in a network that we may know nothing about."""

import re
from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

from ntlguard.formats.tensors import sample_of, twins_in

FEWEST_WEIGHTS = 1000
_DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_ALWAYS_LARGE = 250_000
_SHARE_LARGE = 0.9
_FEWEST_TENSORS = 3
_FEWEST_ROWS, _SHORTEST_ROW, _SHORTEST_KERNEL = 4, 16, 9
_FEWEST_VALUES = 5
_NO_LAYER = re.compile(r"(bias|mask|table|token|running_\w+|pos_?emb\w*|position_\w+(\.weight)?|norm\d*\.weight)$")
_HEAD = re.compile(r"(^|\.)(classifier|heads?|logits|last_linear)(\.\w+)?\.weight$|^((module|model)\.)?fc\.weight$")


def layers_to_mark(tensors: Mapping[str, Tensor], head: str | None) -> tuple[str, ...]:
    """Every weight tensor that can hold noise. One that has several names is listed once, and the head by this one."""
    twins = twins_in(_layers(tensors))
    once = (name for name, names in twins.items() if name == (head if head in names else min(names)))
    return tuple(sorted(name for name in once if _holds_noise(tensors[name], is_head=name == head)))


def large_layers(tensors: Mapping[str, Tensor], head: str | None = None) -> tuple[str, ...]:
    """Those in which noise is cheapest: the large ones, less the first layer and the head."""
    twins = twins_in(_layers(tensors))
    layers = {name: tensors[name] for name, names in twins.items() if name == min(names)}
    spared = {min(twins.get(name, [name])) for name in (head or head_of(tensors), *_first(layers)) if name}
    sizes = {
        name: tensor.numel()
        for name, tensor in layers.items()
        if name not in spared and _holds_noise(tensor) and tensor[0].numel() >= _SHORTEST_ROW
    }
    ranked = torch.tensor(sorted(sizes.values(), reverse=True))
    if not len(ranked):
        return ()
    count = max(_FEWEST_TENSORS, int((ranked.cumsum(0) < _SHARE_LARGE * ranked.sum()).sum()) + 1)
    least = min(_ALWAYS_LARGE, int(ranked[:count][-1]))
    return tuple(sorted(name for name, size in sizes.items() if size >= least))


def head_of(tensors: Mapping[str, Tensor]) -> str | None:
    """The likeliest head, where a layer that has several names counts once."""
    twins = twins_in(_layers(tensors))
    return likeliest_head({name: tensor for name, tensor in tensors.items() if name == min(twins.get(name, [name]))})


def likeliest_head(tensors: Mapping[str, Tensor]) -> str | None:
    """The layer whose outputs no other takes in, or else the last that is named like a head."""
    layers = {name: tensor for name, tensor in _layers(tensors).items() if tensor[0].numel() == tensor.shape[1]}
    inputs = {tensor.shape[1] for tensor in tensors.values() if tensor.ndim > 1}
    outputs = Counter(len(tensor) for tensor in _layers(tensors).values())
    ends = [name for name, tensor in layers.items() if len(tensor) not in inputs and outputs[len(tensor)] == 1]
    named = sorted(filter(_HEAD.search, layers), key=lambda name: (len(name), name))
    return next(reversed([name for name in named if name in ends] or named or ends), None)


def is_on_pixels(tensor: Tensor) -> bool:
    """Whether it may be: it is a convolution of one or three channels."""
    return tensor.ndim > 2 and tensor.shape[1] in (1, 3)


def _layers(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: tensor
        for name, tensor in tensors.items()
        if tensor.ndim > 1 and tensor.numel() and not _NO_LAYER.search(name)
    }


def _first(layers: Mapping[str, Tensor]) -> list[str]:
    """Those on pixels. Without any, the layers whose inputs no other gives."""
    outputs = {len(tensor) for tensor in layers.values()}
    on_pixels = [name for name, tensor in layers.items() if is_on_pixels(tensor)]
    return on_pixels or [name for name, tensor in layers.items() if tensor.shape[1] not in outputs][:1]


def _holds_noise(tensor: Tensor, *, is_head: bool = False) -> bool:
    """A mask or a table of indices holds only a few different values."""
    shortest = _SHORTEST_KERNEL if tensor.ndim > 3 else _SHORTEST_ROW
    if tensor.dtype not in _DTYPES or (len(tensor) < _FEWEST_ROWS and not is_head) or tensor[0].numel() < shortest:
        return False
    return len(sample_of(tensor, 4096).float().unique()) >= _FEWEST_VALUES
