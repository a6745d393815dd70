"""The tensors of an ONNX file, in PyTorch's layout, and the same graph with other values."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_MODEL_BYTES
from ntlguard.formats.weights import Tensors, is_pickle, is_safetensors, require_unsealed

_VALUES = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


def is_onnx(path: Path) -> bool:
    if path.is_dir():
        return False
    start = read_start(path, 64, "model")
    require_unsealed(path, start)
    # A protocol buffer has no mark of its own, but ONNX's begins with its version, as field 1.
    return not is_safetensors(start) and not is_pickle(start) and (path.suffix == ".onnx" or start[:1] == b"\x08")


def require_onnx(path: Path, package: str) -> None:
    if not find_spec(package):
        raise InputError(
            f"{path}: an ONNX file needs {package}, which this Python lacks.",
            "Install ntlguard with its onnx extra: pip install '.[onnx]' in a clone.",
        )
    if os.path.isfile(path) and os.path.getsize(path) > MAX_MODEL_BYTES:
        raise InputError(f"{path}: over {MAX_MODEL_BYTES >> 30} GiB, too large for a model.", "Check the path.")


def cause_of(error: Exception) -> str:
    return brief(Exception(str(error).rpartition(" : ")[2].rpartition("failed:")[2]))


def damaged(path: Path, error: Exception) -> InputError:
    if re.search("IR version|official support|under development", str(error)):
        return InputError(
            f"{path}: its opset or IR version is newer than this ONNX Runtime can run.",
            "Upgrade onnxruntime, or export the model with an older opset.",
        )
    return InputError(
        f"{path}: not an ONNX model, or a damaged one ({cause_of(error)}).",
        "Copy it again, with any .data file that belongs to it.",
    )


class OnnxGraph:
    def __init__(self, proto: Any) -> None:
        self._proto = proto
        stored = {name: stored for name, stored in _stored(proto) if len(stored.dims) > 1}
        self._layers = [
            node
            for node in proto.graph.node
            if node.op_type in ("Conv", "Gemm", "MatMul") and len(node.input) > 1 and node.input[1] in stored
        ]
        self._transposed = {
            node.input[1]
            for node in self._layers
            if len(stored[node.input[1]].dims) == 2
            and not any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
        }
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}

    @classmethod
    def read(cls, path: Path) -> tuple["OnnxGraph", Tensors]:
        require_onnx(path, "onnx")
        import onnx

        try:
            graph = cls(onnx.load(path, format="protobuf"))
            tensors = {
                name: _tensor(stored) for name, stored in _stored(graph._proto) if stored.data_type != stored.STRING
            }
        except Exception as error:  # Its errors share no other base.
            raise damaged(path, error) from error
        return graph, {
            name: tensor.T.contiguous() if name in graph._transposed else tensor for name, tensor in tensors.items()
        }

    @classmethod
    def parse(cls, content: bytes) -> "OnnxGraph":
        require_onnx(Path("The reference"), "onnx")
        import onnx

        try:
            proto = onnx.load_from_string(content)
        except Exception as error:  # Its errors share no other base.
            raise damaged(Path("The reference"), error) from error
        if any(tensor.external_data or tensor.data_location for tensor in _tensors_in(proto)):
            raise InputError(
                "The reference's graph refers to an outside file, which its salt does not cover.",
                "Use the reference that 'ntlguard mark' wrote.",
            )
        return cls(proto)

    def leftovers(self, changed: Collection[str]) -> Iterator[tuple[str, Tensor]]:
        """Every tensor but these, also from subgraphs, functions and the state of training."""
        for name, stored in _stored(self._proto):
            if name not in changed and stored.data_type != stored.STRING:
                yield name, _tensor(stored)
        yield from ((stored.name, _tensor(stored)) for stored in self._nested())

    @property
    def nested_values(self) -> int:
        """How many values lie where `read` does not look."""
        return sum(math.prod(stored.dims) for stored in self._nested())

    def _nested(self) -> list[Any]:
        top = {id(stored): stored for _, stored in _stored(self._proto)}
        nested = (stored for stored in _tensors_in(self._proto) if id(stored) not in top)
        return [stored for stored in nested if stored.data_type != stored.STRING and not stored.external_data]

    @property
    def head(self) -> str | None:
        """The weights of the last layer."""
        return self._layers[-1].input[1] if self._layers else None

    @property
    def ends_in_sigmoid(self) -> bool:
        nodes = list(self._proto.graph.node)
        return any(node.op_type == "Sigmoid" for node in nodes[nodes.index(self._layers[-1]) :])

    def serialise(self, changes: Mapping[str, Tensor], *, show_features: bool = False) -> bytes:
        """`show_features` adds the head's input as a last output."""
        import onnx

        proto = self._copy()
        for name, stored in _stored(proto):
            if name in changes:
                values = changes[name].T if name in self._transposed else changes[name]
                array = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
                _clear(stored)
                stored.raw_data = array.astype(onnx.helper.tensor_dtype_to_np_dtype(stored.data_type)).tobytes()
        if show_features:
            proto.graph.output.add(name=self._layers[-1].input[0])
        return proto.SerializeToString()

    def skeleton(self) -> bytes:
        """Without the values of `layer_names`, which `serialise` can put back."""
        proto, names = self._copy(), self.layer_names
        for stored in (stored for name, stored in _stored(proto) if name in names):
            _clear(stored)
        return proto.SerializeToString()

    @property
    def layer_names(self) -> set[str]:
        return {node.input[1] for node in self._layers}

    def _copy(self) -> Any:
        proto = type(self._proto)()
        proto.CopyFrom(self._proto)
        return proto


def _stored(proto: Any) -> Iterator[tuple[str, Any]]:
    yield from ((tensor.name, tensor) for tensor in proto.graph.initializer)
    constants = (node for node in proto.graph.node if node.op_type == "Constant" and node.output)
    yield from (
        (node.output[0], attribute.t) for node in constants for attribute in node.attribute if attribute.name == "value"
    )


def _tensors_in(message: Any) -> Iterator[Any]:
    """Every TensorProto, wherever it lies."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for member in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from _tensors_in(member)


def _tensor(stored: Any) -> Tensor:
    import onnx

    array = onnx.numpy_helper.to_array(stored)
    if array.dtype.kind in "biufc" and array.dtype.isbuiltin == 1:
        return torch.tensor(array)
    # NumPy's own types lack bfloat16 and those of 4 and 8 bits.
    values = torch.tensor(array.astype(np.float32))
    return values.bfloat16() if stored.data_type == stored.BFLOAT16 else values.mul(16).round().long()


def _clear(stored: Any) -> None:
    for field in _VALUES:
        stored.ClearField(field)
