"""A TFLite (LiteRT) file, and LiteRT's interpreter on it."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import read_start
from ntlguard.formats.base import Input, Session, split_packed
from ntlguard.formats.flat_tables import Tables, text_of, vector_of
from ntlguard.formats.mapped import map_file, part_of, view_of
from ntlguard.formats.packed import Packed, along, dequantised, unpacked
from ntlguard.formats.patched import ContainerFile
from ntlguard.formats.refusals import reading, require_extra

# By the schema's TensorType.
_PLAIN = {
    0: torch.float32, 1: torch.float16, 2: torch.int32, 3: torch.uint8, 4: torch.int64, 6: torch.bool, 7: torch.int16,
    9: torch.int8, 10: torch.float64, 18: torch.bfloat16, 21: torch.float8_e4m3fn, 22: torch.float8_e5m2,
}  # fmt: skip
_BITS_AND_SIGN = {17: (4, True), 19: (2, True), 20: (4, False)}
_STRING, _BLOCKWISE = 5, 2


class TfliteFile(ContainerFile):
    suffixes = (".tflite", ".lite")
    called = "a TFLite file"

    def __init__(self, path: Path, weights: str | None = None) -> None:
        require_extra(path, self.called, "ai_edge_litert", "tflite")
        with reading(path):
            graphs = _Graphs(content := map_file(path))
            tensors, self._packed = split_packed(graphs.members, len(content))
        self._undecoded = graphs.undecoded
        super().__init__(path, content, {(name,): own for name, own in tensors.items()}, [(name,) for name in tensors])

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return path.is_file() and read_start(path, 64, "model")[4:8] == b"TFL3"

    def session(self, changes: Mapping[str, Tensor] | None = None) -> Session:
        return TfliteSession(self.path, b"".join(self._patched(self._everywhere(changes))) if changes else None)


class _Graphs:
    def __init__(self, content: memoryview) -> None:
        from ai_edge_litert import schema_py_generated as schema

        self._schema, self._content, self._tables = schema, content, Tables(len(content))
        model = schema.Model.GetRootAs(content)
        self._buffers = list(self._tables.each(model, "Buffers"))
        self.members: dict[str, Tensor | Packed] = {}
        self.undecoded, seen = 0, set[int]()
        for graph in self._tables.each(model, "Subgraphs"):
            tensors = list(self._tables.each(graph, "Tensors"))
            for tensor in tensors:
                is_new = tensor.Buffer() not in seen and tensor.Type() != _STRING
                seen.add(tensor.Buffer())
                if is_new and len(self._data(tensor)):
                    self._add(f"{tensor.Buffer()}/{text_of(tensor.Name())}", tensor, tensors)
                elif tensor.ExternalBuffer():
                    self.undecoded += math.prod(self._tables.shape(tensor, "Shape"))

    def _add(self, name: str, tensor: Any, others: Sequence[Any]) -> None:
        shape, kind = self._tables.shape(tensor, "Shape"), tensor.Type()
        if tensor.Sparsity() or kind not in (*_PLAIN, *_BITS_AND_SIGN):
            self.undecoded += math.prod(shape)
            return
        found: Tensor | Packed
        if len(shape) > 1 and tensor.Quantization() and (scales := self._scales(tensor, len(shape), others)):
            found = Packed(shape, lambda: dequantised(self._values(tensor, shape), *scales))
        else:
            found = self._values(tensor, shape)
        if len(shape) == 4:  # A kernel is outputs x height x width x inputs, and a depthwise one has one output.
            found = found.permute((3, 0, 1, 2) if shape[0] == 1 else (0, 3, 1, 2))
        self.members[name] = found

    def _data(self, tensor: Any) -> memoryview:
        buffer = self._buffers[tensor.Buffer()]
        # In a file of over 2 GB, the values follow the FlatBuffer.
        return (
            part_of(self._content, buffer.Offset(), buffer.Size()) if buffer.Offset() > 1 else vector_of(buffer, "Data")
        )

    def _values(self, tensor: Any, shape: tuple[int, ...] | None = None) -> Tensor:
        shape = self._tables.shape(tensor, "Shape") if shape is None else shape
        if tensor.Type() in _PLAIN:
            return view_of(self._data(tensor), _PLAIN[tensor.Type()], shape)
        return unpacked(self._data(tensor), shape, *_BITS_AND_SIGN[tensor.Type()])

    def _scales(self, tensor: Any, ndim: int, others: Sequence[Any]) -> tuple[Tensor, Tensor | None] | None:
        """Return the scales and the zero points, if it has any."""
        said = tensor.Quantization()
        if said.DetailsType() == _BLOCKWISE:
            (blocks := self._schema.BlockwiseQuantization()).Init(said.Details().Bytes, said.Details().Pos)
            rows = tensor.Shape(0)
            scale = self._values(others[blocks.Scales()])
            zero = self._values(others[blocks.ZeroPoints()]) if blocks.ZeroPoints() >= 0 else None
            scale = scale if scale.ndim == ndim else scale.reshape(rows, *[1] * (ndim - 2), -1)
            return scale, zero.reshape(scale.shape) if zero is not None and zero.numel() == scale.numel() else None
        if not said.ScaleLength():
            return None
        scale, axis = view_of(vector_of(said, "Scale"), torch.float32), said.QuantizedDimension()
        zero = view_of(vector_of(said, "ZeroPoint"), torch.int64)
        return along(scale, axis, ndim), along(zero, axis, ndim) if len(zero) else None


class TfliteSession:
    metadata: Mapping[str, str] = {}

    def __init__(self, path: Path, content: bytes | None) -> None:
        from ai_edge_litert.interpreter import Interpreter

        try:
            self._interpreter = Interpreter(
                None if content else str(path), content, num_threads=torch.get_num_threads()
            )
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"{path}: LiteRT cannot run it ({brief(error)}).",
                "Test it through a Python function (docs/suspects.md).",
            ) from error
        self._inputs = self._interpreter.get_input_details()
        self.inputs: Sequence[Input] = [
            Input(np.dtype(one["dtype"]).name, one["shape"].tolist()) for one in self._inputs
        ]

    def run(self, array: Any) -> list[Any]:
        self._interpreter.set_tensor(self._inputs[0]["index"], array)
        self._interpreter.invoke()
        outputs = []
        for output in self._interpreter.get_output_details():
            values, (scale, zero) = self._interpreter.get_tensor(output["index"]), output["quantization"]
            outputs.append((values.astype(np.float32) - zero) * scale if scale else values)
        return outputs
