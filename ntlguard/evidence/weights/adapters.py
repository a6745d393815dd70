"""Low-rank adapters (LoRA): which tensors are their factors, and which layers of a base they could be merged into."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from torch import Tensor

from ntlguard.formats.packed import outline
from ntlguard.formats.tensors import Tensors

Adapter = tuple[str, str]
"""The names of two factors. The first times the second is added to a layer, or to its transpose."""

# As PEFT, loralib, diffusers, kohya's scripts and MLX name them.
_FACTOR = re.compile(r"(?P<layer>.*)lora[._](?:embedding_)?(?P<side>[ABab]|down|up)(?P<rest>(\.\w+)*)")
_OTHER_KINDS = re.compile(r"(^|\.)(hada_w|lokr_w|lora_E|lora_mid|b?oft_|vera_lambda|ia3_l)")


def adapters_in(tensors: Mapping[str, Tensor]) -> tuple[Adapter, ...]:
    infos, found = outline(tensors), []
    for names in _factors(tensors).values():
        for first, second in (names, names[::-1]) if len(names) == 2 else ():
            rank, (rows, columns) = infos[second].shape[0], _product_shape(tensors, (first, second))
            if infos[first].numel() == rows * rank and rank <= min(rows, columns):
                found.append((first, second))
                break
    return tuple(found)


def unknown_adapter(tensors: Mapping[str, Tensor]) -> str | None:
    """The name of a tensor of an adapter that is no plain product of two factors, unless this is a whole model."""
    paired = {name for pair in adapters_in(tensors) for name in pair}
    layers = [name for name, info in outline(tensors).items() if info.ndim > 1 and name not in paired]
    unknown = [name for name in layers if _OTHER_KINDS.search(name) or _FACTOR.fullmatch(name)]
    return unknown[0] if 3 * len(unknown) > 2 * len(layers) else None


def layer_of(adapter: Adapter) -> str:
    """What its factors' names have in front."""
    named = _FACTOR.fullmatch(adapter[0])
    assert named is not None
    return named["layer"]


def layers_that_fit(base: Mapping[str, Tensor], tensors: Tensors, adapters: Sequence[Adapter]) -> Tensors:
    """They go by shape alone, since libraries rename layers. The test finds which adapter went into which."""
    shapes = {_product_shape(tensors, adapter) for adapter in adapters}
    layers = {name: tensor for name, tensor in base.items() if tensor.ndim > 1 and tensor.is_floating_point()}
    return {name: tensor for name, tensor in layers.items() if {(own := _matrix(tensor.shape)), own[::-1]} & shapes}


def own_base(tensors: Tensors, adapters: Sequence[Adapter]) -> Tensors:
    """The layers beside the adapters, where a checkpoint holds both. It is empty unless there is one for each."""
    factors = {name for pair in adapters for name in pair}
    found = layers_that_fit({name: own for name, own in tensors.items() if name not in factors}, tensors, adapters)
    return found if len(found) >= len(adapters) else {}


def _factors(tensors: Mapping[str, Tensor]) -> dict[tuple[str, str], list[str]]:
    """By their layer, with the one that PEFT multiplies from the left first."""
    found = defaultdict[tuple[str, str], list[str]](list)
    for name, info in sorted(outline(tensors).items(), reverse=True):
        if info.ndim > 1 and info.numel() and info.dtype.is_floating_point and (named := _FACTOR.fullmatch(name)):
            found[named["layer"], named["rest"]].append(name)
    return found


def _product_shape(tensors: Mapping[str, Tensor], adapter: Adapter) -> tuple[int, int]:
    return len(tensors[adapter[0]]), _matrix(tensors[adapter[1]].shape)[1]


def _matrix(shape: Sequence[int]) -> tuple[int, int]:
    return shape[0], math.prod(shape[1:])
