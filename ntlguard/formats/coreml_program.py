"""The constants of a Core ML program. Compressed ones are operations that the runtime works out as it loads."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ntlguard.formats.mapped import checked_shape, view_of
from ntlguard.formats.packed import Packed, along, bit_fields, dequantised, unpacked
from ntlguard.formats.refusals import Room

# By MIL's DataType.
_PLAIN = {
    10: torch.float16, 11: torch.float32, 12: torch.float64, 13: torch.bfloat16, 21: torch.int8, 22: torch.int16,
    23: torch.int32, 24: torch.int64, 31: torch.uint8, 32: torch.uint16, 33: torch.uint32,
    40: torch.float8_e4m3fn, 41: torch.float8_e5m2,
}  # fmt: skip
_BITS_AND_SIGN = {25: (4, True), 35: (4, False), 36: (2, False), 37: (1, False), 38: (6, False), 39: (3, False)}
_MOST_STEPS = 8
Given = dict[str, Tensor]


class Program:
    def __init__(self, block: Any, blob: Callable[[str, int], memoryview]) -> None:
        self._blob, self.undecoded = blob, 0
        operations = [operation for operation in _operations(block) if operation.type.startswith("const")]
        self._made_by = {output.name: operation for operation in operations for output in operation.outputs}
        self._used = {bound.name for one in operations for given in one.inputs.values() for bound in given.arguments}

    def members(self) -> Iterator[tuple[str, Tensor | Packed]]:
        for name, operation in self._made_by.items():
            kind = operation.outputs[-1].type.tensorType
            if any(output.name in self._used for output in operation.outputs) or kind.dataType not in (
                *_PLAIN,
                *_BITS_AND_SIGN,
            ):
                continue
            if operation.type == "const":
                yield name, self._value(operation.attributes["val"])
            elif operation.type in _OPERATIONS:
                yield name, Packed(_shape(kind), partial(self._named, name))
            else:
                self.undecoded += math.prod(_shape(kind))

    def _named(self, name: str, steps: Iterator[int] | None = None) -> Tensor:
        operation, steps = self._made_by[name], steps or iter(range(_MOST_STEPS))
        if operation.type == "const":
            return self._value(operation.attributes["val"])
        next(steps)
        # Before iOS 18, an operation's parameters were its attributes.
        given = {own: self._value(value) for own, value in operation.attributes.items() if own != "name"}
        for own, argument in operation.inputs.items():
            bound = argument.arguments[0]
            given[own] = self._named(bound.name, steps) if bound.name else self._value(bound.value)
        return _OPERATIONS[operation.type](given)[[output.name for output in operation.outputs].index(name)]

    def _value(self, value: Any) -> Tensor:
        kind, shape = value.type.tensorType.dataType, _shape(value.type.tensorType)
        if value.HasField("blobFileValue"):
            stored = self._blob(value.blobFileValue.fileName, value.blobFileValue.offset)
        elif (field := value.immediateValue.tensor.WhichOneof("value")) == "bytes":
            stored = memoryview(value.immediateValue.tensor.bytes.values)
        else:
            return torch.tensor(list(getattr(value.immediateValue.tensor, field or "floats").values)).view(shape)
        if kind in _PLAIN:
            return view_of(stored, _PLAIN[kind], shape)
        return unpacked(stored, shape, *_BITS_AND_SIGN[kind])


def _operations(block: Any) -> Iterator[Any]:
    for operation in block.operations:
        yield operation
        for inner in operation.blocks:
            yield from _operations(inner)


def _shape(kind: Any) -> tuple[int, ...]:
    return checked_shape([length.constant.size for length in kind.dimensions])


def _affine(given: Given) -> list[Tensor]:
    values, axis = given["quantized_data"], int(given["axis"])
    scale, zero = (along(given[name], axis, values.ndim) for name in ("scale", "zero_point"))
    return [dequantised(values, scale, zero)]


def _blockwise(given: Given) -> list[Tensor]:
    return [dequantised(given["data"], given["scale"], given.get("offset"))]


def _palette(given: Given) -> list[Tensor]:
    """A palette serves a block of the indices, and each of its entries may be a short vector."""
    palettes, indices = given["lut"], given["indices"]
    if "shape" in given:
        codes = bit_fields(indices, max(1, len(palettes).bit_length() - 1))[: math.prod(given["shape"].tolist())]
        return [palettes[codes.int()].view(given["shape"].tolist())]
    blocks = [
        along(torch.arange(length) // (length // count), axis, indices.ndim)
        for axis, (length, count) in enumerate(zip(indices.shape, palettes.shape, strict=False))
    ]
    axis = int(given.get("vector_axis", -1)) % indices.ndim
    Room(indices.numel()).take(indices.numel() * palettes.shape[-1])
    return [palettes[*blocks, indices.long()].movedim(-1, axis + 1).flatten(axis, axis + 1)]


def _filled(mask: Tensor, values: Tensor) -> Tensor:
    return torch.zeros(mask.shape, dtype=values.dtype).masked_scatter(mask != 0, values)


def _sparse(given: Given) -> list[Tensor]:
    mask = given["mask"]
    if "shape" in given:
        mask = bit_fields(mask, 1)[: math.prod(given["shape"].tolist())].view(given["shape"].tolist())
    return [_filled(mask, given["nonzero_data"])]


def _sparse_palette(given: Given) -> list[Tensor]:
    mask = given["indices_mask"]
    (dense,) = _palette(given | {"indices": _filled(mask, given["indices_nonzero_data"])})
    mask = mask.repeat_interleave(given["lut"].shape[-1], int(given.get("vector_axis", -1)))
    return [mask, dense[mask != 0]]


def _sparse_blockwise(given: Given) -> list[Tensor]:
    mask = given["data_mask"]
    return [mask, _blockwise(given | {"data": _filled(mask, given["nonzero_data"])})[0][mask != 0]]


_OPERATIONS: dict[str, Callable[[Given], list[Tensor]]] = {
    "constexpr_affine_dequantize": _affine,
    "constexpr_blockwise_shift_scale": _blockwise,
    "constexpr_cast": lambda given: [given["source_val"]],
    "constexpr_lut_to_dense": _palette,
    "constexpr_lut_to_sparse": _sparse_palette,
    "constexpr_sparse_blockwise_shift_scale": _sparse_blockwise,
    "constexpr_sparse_to_dense": _sparse,
}
