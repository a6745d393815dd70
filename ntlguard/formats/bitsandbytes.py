"""The 4-bit layers that bitsandbytes saves: a tensor of codes, with its scales and its settings under longer names."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from torch import Tensor

from ntlguard.formats.mapped import bytes_of, checked_shape
from ntlguard.formats.packed import Packed, bit_fields, dequantised

_STATE = ".quant_state.bitsandbytes__"


def bitsandbytes_layers(tensors: Mapping[str, Tensor]) -> dict[str, Packed]:
    found = {}
    for name in (name for name in tensors if _STATE in name):
        layer = name.partition(_STATE)[0]
        with suppress(ValueError, KeyError, TypeError, RecursionError):  # It then counts as undecoded.
            state = json.loads(bytes(bytes_of(tensors[name])))
            if 0 <= 2 * tensors[layer].nbytes - math.prod(shape := checked_shape(state["shape"])) <= 1:
                found[layer] = Packed(shape, partial(_decoded, tensors, layer, state))
    return found


def _decoded(tensors: Mapping[str, Tensor], layer: str, state: dict[str, Any]) -> Tensor:
    scales = tensors[f"{layer}.absmax"]
    if "nested_blocksize" in state:
        scales = tensors[f"{layer}.nested_quant_map"][scales.int()]
        scales = dequantised(scales, tensors[f"{layer}.nested_absmax"], block=state["nested_blocksize"])
        scales = scales + state["nested_offset"]
    codes = bit_fields(tensors[layer].flatten(), 4, high_first=True)[: math.prod(state["shape"])]
    return dequantised(tensors[f"{layer}.quant_map"][codes.int()], scales, block=state["blocksize"])
