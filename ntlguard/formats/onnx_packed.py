"""The weights of an ONNX model that are no plain initializer: packed, in blocks, sparse, or inside another graph."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ntlguard.formats.mapped import checked_shape
from ntlguard.formats.onnx_values import PLAIN, OnnxValues
from ntlguard.formats.packed import Packed, along, bit_fields, dequantised
from ntlguard.formats.protobuf import messages_in

Operand = Callable[[int], Any]
"""A node's input by its number: a tensor, or None if it has none."""


def stored_in(graph: Any) -> Iterator[tuple[str, Any]]:
    """The tensors of a graph or a function, without those of the graphs inside it."""
    yield from ((tensor.name, tensor) for tensor in getattr(graph, "initializer", ()))
    constants = (node for node in graph.node if node.op_type == "Constant" and node.output)
    yield from (
        (node.output[0], attribute.t) for node in constants for attribute in node.attribute if attribute.name == "value"
    )


def packed_in(proto: Any, values: OnnxValues) -> dict[str, Packed]:
    """One of the top graph's keeps its name, and so takes the place of its raw values."""
    found: dict[str, Packed] = {}

    def visit(graph: Any, outer: ChainMap[str, tuple[str, Any]], prefix: str) -> None:
        own = {name: (prefix + name, stored) for name, stored in stored_in(graph) if stored.data_type != stored.STRING}
        for name, stored in own.values():
            if prefix or stored.data_type not in PLAIN:
                found[name] = Packed(checked_shape(list(stored.dims)), partial(values.tensor, stored))
        known = outer.new_child(own)
        for node in graph.node:
            if node.op_type in _NODES and (packed := _packed_by(node, known, values)):
                found[packed[0]] = packed[1]
            for inner in messages_in(node, "GraphProto"):
                visit(inner, known, f"{prefix}{len(found)}/")

    visit(proto.graph, ChainMap(), "")
    for function in proto.functions:
        visit(function, ChainMap(), f"{function.name}/{len(found)}/")
    for sparse in messages_in(proto, "SparseTensorProto"):
        found[f"{len(found)}/{sparse.values.name}"] = Packed(
            checked_shape(list(sparse.dims)), partial(_dense, sparse, values)
        )
    return found


def _packed_by(node: Any, known: Mapping[str, tuple[str, Any]], values: OnnxValues) -> tuple[str, Packed] | None:
    said, (number, scales, decode) = {field.name: field.i for field in node.attribute}, _NODES[node.op_type]
    if len(node.input) <= scales or not all(node.input[place] in known for place in (number, scales)):
        return None
    name, stored = known[node.input[number]]
    shape = checked_shape([said["N"], said["K"]] if "N" in said else list(stored.dims))
    if len(shape) < 2:
        return None
    if node.op_type == "GatherBlockQuantized" and stored.data_type == stored.UINT8:
        shape, said["in_bytes"] = (*shape[:-1], shape[-1] * 8 // said.get("bits", 4)), 1

    def operand(place: int) -> Tensor | None:
        return (
            values.tensor(known[node.input[place]][1])
            if place < len(node.input) and node.input[place] in known
            else None
        )

    return name, Packed(shape, partial(decode, operand, said))


def _linear(operand: Operand, said: Mapping[str, int]) -> Tensor:
    codes, parameters = operand(0), [operand(1), operand(2)]
    if not said.get("block_size"):
        parameters = [None if own is None else along(own, said.get("axis", 1), codes.ndim) for own in parameters]
    return dequantised(codes, parameters[0], parameters[1], said.get("block_size"))


def _n_bits(operand: Operand, said: Mapping[str, int]) -> Tensor:
    """Each output's row is packed in blocks, the last of which is padded."""
    rows, bits, zero = said["N"], said.get("bits", 4), operand(3)
    scale, codes = operand(2).reshape(rows, -1), bit_fields(operand(1).reshape(rows, -1), bits)[:, : said["K"]]
    if zero is None:
        zero = torch.tensor(2 ** (bits - 1))
    elif (zero := zero.reshape(rows, -1)).dtype == torch.uint8:
        zero = bit_fields(zero, bits)[:, : scale.shape[1]]
    return dequantised(codes, scale, zero, said["block_size"])


def _gathered(operand: Operand, said: Mapping[str, int]) -> Tensor:
    codes, scale, zero, bits = operand(0), operand(2), operand(3), said.get("bits", 4)
    if "in_bytes" in said:
        codes = bit_fields(codes, bits)
        zero = torch.tensor(2 ** (bits - 1)) if zero is None else bit_fields(zero, bits)[..., : scale.shape[-1]]
    return dequantised(codes, scale, zero, said.get("block_size", 128))


def _dense(sparse: Any, values: OnnxValues) -> Tensor:
    places, shape = values.tensor(sparse.indices).long(), list(sparse.dims)
    if places.ndim == 2:
        places = places @ torch.tensor([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    return torch.zeros(math.prod(shape)).index_put_((places,), values.tensor(sparse.values).float())


# By operator: the inputs that are its codes and its scales, and its decoder.
_NODES: dict[str, tuple[int, int, Callable[[Operand, Mapping[str, int]], Tensor]]] = {
    "DequantizeLinear": (0, 1, _linear),
    "MatMulNBits": (1, 2, _n_bits),
    "GatherBlockQuantized": (0, 2, _gathered),
}
