"""OpenVINO's IR: a graph in XML, and its constants in the `.bin` file of the same name. OpenVINO is not needed."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import torch
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_GRAPH_BYTES
from ntlguard.formats.base import ReadOnlyModel
from ntlguard.formats.mapped import checked_shape, map_file, part_of, view_of
from ntlguard.formats.packed import Packed, dequantised, unpacked
from ntlguard.formats.refusals import reading

_PLAIN = {
    "f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "i64": torch.int64,
    "i32": torch.int32, "i16": torch.int16, "i8": torch.int8, "u8": torch.uint8, "boolean": torch.bool,
    "f8e4m3": torch.float8_e4m3fn, "f8e5m2": torch.float8_e5m2, "f8e8m0": torch.float8_e8m0fnu,
}  # fmt: skip
_FOUR_BITS = {
    "u4": list(range(16)),
    "i4": [*range(8), *range(-8, 0)],
    "f4e2m1": [0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6],
    "nf4": [
        -1, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.0910500, 0,
        0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.5626170, 0.7229568, 1,
    ],
}  # fmt: skip
_LONGEST_CHAIN = 8


class OpenVinoFile(ReadOnlyModel):
    suffixes = (".xml",)
    called = "an OpenVINO model"

    def __init__(self, path: Path, weights: str | None = None) -> None:
        self._constants = path.with_suffix(".bin")
        if not self._constants.is_file():
            raise InputError(f"{path}: its weights, {self._constants.name}, are not beside it.", "Copy both files.")
        members, undecoded, seen = dict[str, Tensor | Packed](), 0, set[tuple[str, str]]()
        with reading(path):
            text, content = read_start(path, MAX_GRAPH_BYTES + 1, "model"), map_file(self._constants)
            if len(text) > MAX_GRAPH_BYTES or b"<!DOCTYPE" in text:
                raise ValueError(f"its graph is over {MAX_GRAPH_BYTES >> 20} MiB, or defines entities")
            # A branch or a loop has a graph of its own.
            nets = (net for net in ElementTree.fromstring(text).iter() if net.find("layers") is not None)
            for graph in (_Graph(net, content) for net in nets):
                for layer in graph.constants():
                    if (place := (_data(layer)["offset"], _data(layer)["size"])) in seen:
                        continue
                    seen.add(place)
                    if _data(layer)["element_type"] in (*_PLAIN, *_FOUR_BITS):
                        members[f"{len(members)}/{layer.get('name')}"] = graph.weights(layer)
                    elif _data(layer)["element_type"] != "string":
                        undecoded += math.prod(_shape(layer))
            super().__init__(path, members, len(content), undecoded)

    @classmethod
    def accepts(cls, path: Path) -> bool:
        start = read_start(path, 2048, "model").removeprefix(b"\xef\xbb\xbf").lstrip() if path.is_file() else b""
        return start.startswith(b"<") and b"<net " in start and b"<layers" in start

    def sources(self) -> list[Path]:
        return [self.path, self._constants]


class _Graph:
    def __init__(self, net: Element, content: memoryview) -> None:
        self._content, self._layers = content, {layer.get("id"): layer for layer in net.iterfind("layers/layer")}
        edges = [edge.attrib for edge in net.iterfind("edges/edge")]
        self._into = {(edge["to-layer"], edge["to-port"]): self._layers[edge["from-layer"]] for edge in edges}
        self._next = {edge["from-layer"]: self._layers[edge["to-layer"]] for edge in edges if edge["to-port"] == "0"}

    def constants(self) -> Iterator[Element]:
        return (layer for layer in self._layers.values() if layer.get("type") == "Const")

    def weights(self, constant: Element) -> Tensor | Packed:
        """Compressed weights are followed by the steps that restore them: a zero point, scales and a shape."""
        shape, kind, operands = _shape(constant), _data(constant)["element_type"], dict[str, Element]()
        if kind in _PLAIN and (_PLAIN[kind].itemsize > 1 or len(shape) < 2):
            return self._values(constant)
        layer: Element | None = constant
        for _ in range(_LONGEST_CHAIN):
            if layer is None or (layer := self._next.get(layer.attrib["id"])) is None:
                break
            if (step := layer.get("type")) in ("Subtract", "Multiply") and (
                operand := self._operand(layer)
            ) is not None:
                operands.setdefault(str(step), operand)
            elif step == "Reshape":
                given = [int(length.text or "") for length in layer.iterfind("output/port/dim")]
                shape = tuple(given) if min(given, default=0) > 0 and math.prod(given) == math.prod(shape) else shape
                break
            elif step != "Convert":
                break
        return Packed(checked_shape(shape), partial(self._decoded, constant, operands))

    def _operand(self, layer: Element) -> Element | None:
        found = self._into.get((layer.attrib["id"], "1"))
        if found is not None and found.get("type") == "Convert":
            found = self._into.get((found.attrib["id"], "0"))
        return found if found is not None and found.get("type") == "Const" else None

    def _decoded(self, constant: Element, operands: dict[str, Element]) -> Tensor:
        given = {step: self._values(operand) for step, operand in operands.items()}
        values = torch.atleast_1d(self._values(constant))
        return dequantised(values, given.get("Multiply", torch.ones(())), given.get("Subtract"))

    def _values(self, constant: Element) -> Tensor:
        said, shape = _data(constant), _shape(constant)
        stored, kind = part_of(self._content, int(said["offset"]), int(said["size"])), said["element_type"]
        if kind in _PLAIN:
            return view_of(stored, _PLAIN[kind], shape)
        codes = unpacked(stored, shape, 4)
        return torch.from_numpy(torch.tensor(_FOUR_BITS[kind], dtype=torch.float16).numpy()[codes.numpy(), ...])


def _data(layer: Element) -> dict[str, str]:
    return next(layer.iterfind("data")).attrib


def _shape(constant: Element) -> tuple[int, ...]:
    return checked_shape([int(length) for length in _data(constant)["shape"].split(",") if length.strip()])
