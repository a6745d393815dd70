"""ONNX Runtime's own format for phones. It is the same graph as a FlatBuffer, so it is read as an ONNX model."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor

from ntlguard.core.files import read_start
from ntlguard.formats.base import ReadOnlyModel, Session
from ntlguard.formats.flat_tables import Tables, text_of, vector_of
from ntlguard.formats.mapped import map_file
from ntlguard.formats.onnx_file import OnnxSession
from ntlguard.formats.onnx_graph import OnnxGraph, require_onnx
from ntlguard.formats.onnx_packed import packed_in
from ntlguard.formats.onnx_values import OnnxValues
from ntlguard.formats.packed import Packed
from ntlguard.formats.refusals import reading


class OrtFile(ReadOnlyModel):
    suffixes = (".ort",)
    called = "an .ort file"

    def __init__(self, path: Path, weights: str | None = None) -> None:
        for package in ("onnx", "onnxruntime"):
            require_onnx(path, package)
        import onnx

        import_module("onnxruntime.tools.ort_format_model")  # It puts the schema's package on the path.
        schema = import_module("ort_flatbuffers_py.fbs.InferenceSession")
        with reading(path):
            content, proto = map_file(path), onnx.ModelProto()
            self._tables, self._values = Tables(len(content)), OnnxValues()
            self._copy_graph(schema.InferenceSession.GetRootAs(content).Model().Graph(), proto.graph)
            members: dict[str, Tensor | Packed] = {
                **OnnxGraph(proto, self._values).plain(),
                **packed_in(proto, self._values),
            }
            super().__init__(path, members, len(content))

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return path.is_file() and read_start(path, 64, "model")[4:8] == b"ORTM"

    def session(self, changes: Mapping[str, Tensor] | None = None) -> Session:
        return OnnxSession(self.path, is_ort=True)

    def _copy_graph(self, graph: Any, copy: Any) -> None:
        each = self._tables.each
        for tensor in each(graph, "Initializers"):
            self._copy_tensor(tensor, copy.initializer.add())
        for sparse in each(graph, "SparseInitializers"):
            own = copy.sparse_initializer.add(dims=self._tables.shape(sparse, "Dims"))
            self._copy_tensor(sparse.Values(), own.values)
            self._copy_tensor(sparse.Indices(), own.indices)
        for node in each(graph, "Nodes"):
            own = copy.node.add(op_type=text_of(node.OpType()), input=map(text_of, each(node, "Inputs")))
            for attribute in each(node, "Attributes"):
                field = own.attribute.add(name=text_of(attribute.Name()), i=attribute.I())
                if attribute.G():
                    self._copy_graph(attribute.G(), field.g)

    def _copy_tensor(self, tensor: Any, copy: Any) -> None:
        copy.name, copy.data_type = text_of(tensor.Name()), tensor.DataType()
        copy.dims.extend(self._tables.shape(tensor, "Dims"))
        copy.raw_data = self._values.token(vector_of(tensor, "RawData"))
