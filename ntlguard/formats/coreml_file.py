"""A Core ML model: a `.mlpackage` folder or a `.mlmodel` file, with a program or a neural network in it."""

import math
import os
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ntlguard.core.limits import MAX_LOADED_BYTES
from ntlguard.core.progress import muted
from ntlguard.formats.base import ReadOnlyModel
from ntlguard.formats.coreml_blobs import blob_at
from ntlguard.formats.coreml_program import Program
from ntlguard.formats.mapped import checked_shape, map_file, view_of
from ntlguard.formats.packed import Packed, bit_fields
from ntlguard.formats.protobuf import file_beside, messages_in, top_fields
from ntlguard.formats.refusals import reading, require_extra, require_model_size

_IN_PACKAGE = "Data/com.apple.CoreML/*.mlmodel"
# The fields of a Model that hold a pipeline, a neural network or a program.
_KINDS = {200, 201, 202, 303, 403, 500, 502}
_ROWS = ("outputChannels", "outputVectorSize", "embeddingSize", "weightMatrixSecondDimension")


class CoreMlModel(ReadOnlyModel):
    suffixes = (".mlpackage", ".mlmodel")
    called = "a Core ML model"

    def __init__(self, path: Path, weights: str | None = None) -> None:
        require_extra(path, self.called, "coremltools", "coreml")
        with muted("coremltools"), warnings.catch_warnings(action="ignore"):
            from coremltools.proto import Model_pb2

        self._graph = min(path.glob(_IN_PACKAGE)) if path.is_dir() else path
        self._blobs: dict[Path, memoryview] = {}
        require_model_size(path, os.path.getsize(self._graph), most=MAX_LOADED_BYTES // 2)
        members, undecoded = dict[str, Tensor | Packed](), 0
        with reading(path):
            model = Model_pb2.Model.FromString(bytes(map_file(self._graph)))
            for stored in messages_in(model, "BlobFileValue"):
                self._blob(stored.fileName, stored.offset)
            for program in (Program(block, self._blob) for block in messages_in(model, "Block")):
                members |= {f"{len(members)}/{name}": member for name, member in program.members()}
                undecoded += program.undecoded
            for layer in messages_in(model, "NeuralNetworkLayer"):
                members |= {f"{len(members)}/{layer.name}.{name}": member for name, member in _weights_of(layer)}
            super().__init__(path, members, sum(map(os.path.getsize, self.sources())), undecoded)

    @classmethod
    def accepts(cls, path: Path) -> bool:
        if path.is_dir():
            return any(path.glob(_IN_PACKAGE))
        return path.suffix == ".mlmodel" or not _KINDS.isdisjoint(top_fields(path))

    def sources(self) -> list[Path]:
        return [self._graph, *self._blobs]

    def _blob(self, name: str, record: int) -> memoryview:
        file = file_beside(self._graph, name.removeprefix("@model_path/"))
        if file not in self._blobs:
            self._blobs[file] = map_file(file)
        return blob_at(self._blobs[file], record)[0]


def _weights_of(layer: Any) -> Iterator[tuple[int, Packed]]:
    """A neural network's weights are flat, with a row for each output. Its layer tells how many those are."""
    said = getattr(layer, layer.WhichOneof("layer") or "name")
    rows = next((getattr(said, name) for name in _ROWS if hasattr(said, name)), 0)
    kernel = tuple(getattr(said, "kernelSize", ()))
    for number, weights in enumerate(messages_in(layer, "WeightParams")):
        stored = len(weights.rawValue or weights.int8RawValue) * 8 // max(1, weights.quantization.numberOfBits)
        count = len(weights.floatValue) or len(weights.float16Value) // 2 or stored
        columns = count // (rows * math.prod(kernel)) if rows and all(kernel) and count > rows else 0
        shape = (rows, columns, *kernel) if columns else tuple(getattr(said, "shape", ()))
        shape = shape if shape and 0 <= count - math.prod(shape) < 8 else (count,)
        yield number, Packed(checked_shape(shape), partial(_decoded, weights, math.prod(shape)))


def _decoded(weights: Any, count: int) -> Tensor:
    if weights.floatValue or not count:
        return torch.tensor(weights.floatValue[:count])
    if weights.float16Value:
        return view_of(memoryview(weights.float16Value), torch.float16)[:count]
    said, stored = weights.quantization, view_of(memoryview(weights.rawValue or weights.int8RawValue), torch.uint8)
    codes = bit_fields(stored, said.numberOfBits, signed=not weights.rawValue, high_first=True)[:count]
    if said.HasField("lookupTableQuantization"):
        return torch.tensor(list(said.lookupTableQuantization.floatValue))[codes.int()]
    scale, bias = (
        torch.tensor(list(part) or [0]) for part in (said.linearQuantization.scale, said.linearQuantization.bias)
    )
    return codes.view(len(scale), -1) * scale[:, None] + bias[:, None]
