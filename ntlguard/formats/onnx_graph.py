"""The tensors of an ONNX file, in PyTorch's layout, and the same graph with other values."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ntlguard.core.errors import InputError, NtlguardError, brief, is_out_of_memory
from ntlguard.formats.mapped import bytes_of
from ntlguard.formats.onnx_packed import stored_in
from ntlguard.formats.onnx_values import PLAIN, OnnxValues, clear_values
from ntlguard.formats.protobuf import messages_in
from ntlguard.formats.refusals import require_extra
from ntlguard.formats.spool import in_order
from ntlguard.formats.tensors import Tensors


def require_onnx(path: Path, package: str) -> None:
    require_extra(path, "an ONNX file", package, "onnx")


def cause_of(error: Exception) -> str:
    return brief(Exception(str(error).rpartition(" : ")[2].rpartition("failed:")[2]))


def damaged(path: Path, error: Exception) -> Exception:
    """The errors of ONNX and its runtime share no base but Exception."""
    if isinstance(error, NtlguardError) or is_out_of_memory(error):
        return error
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
    def __init__(self, proto: Any, values: OnnxValues) -> None:
        self.proto, self.values = proto, values
        stored = {name: stored for name, stored in stored_in(proto.graph) if len(stored.dims) > 1}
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
    def parse(cls, content: bytes) -> "OnnxGraph":
        require_onnx(Path("The reference"), "onnx")
        import onnx

        try:
            proto = onnx.load_from_string(content)
        except Exception as error:
            raise damaged(Path("The reference"), error) from None
        if any(tensor.external_data or tensor.data_location for tensor in messages_in(proto, "TensorProto")):
            raise InputError(
                "The reference's graph refers to an outside file, which its salt does not cover.",
                "Use the reference that 'ntlguard mark' wrote.",
            )
        return cls(proto, OnnxValues())

    def plain(self) -> Tensors:
        """The top graph's tensors of the types that PyTorch has."""
        found = {name: self.values.tensor(own) for name, own in stored_in(self.proto.graph) if own.data_type in PLAIN}
        return {name: tensor.T if name in self._transposed else tensor for name, tensor in found.items()}

    def coarse(self) -> Tensors:
        """The others, as whole numbers, which is how the digests in claims have them."""
        others = (pair for pair in stored_in(self.proto.graph) if pair[1].data_type not in (*PLAIN, pair[1].STRING))
        return {name: self.values.tensor(stored).float().mul(16).round().long() for name, stored in others}

    def leftovers(self, changed: Collection[str]) -> Iterator[tuple[str, Tensor]]:
        """Every tensor but these, also from subgraphs, functions and the state of training."""
        top = {id(stored): (name, stored) for name, stored in stored_in(self.proto.graph)}
        for stored in messages_in(self.proto, "TensorProto"):
            name = top[id(stored)][0] if id(stored) in top else stored.name
            if stored.data_type != stored.STRING and not (id(stored) in top and name in changed):
                yield name, self.values.tensor(stored)

    @property
    def head(self) -> str | None:
        """The weights of the last layer."""
        return self._layers[-1].input[1] if self._layers else None

    @property
    def ends_in_sigmoid(self) -> bool:
        return "Sigmoid" in self._last_steps()

    @property
    def gives_features(self) -> bool:
        """Whether it ends in a normalisation, or in a residual block."""
        steps = self._last_steps()
        return not steps.isdisjoint(("LayerNormalization", "LpNormalization", "ReduceL2")) or steps >= {"Add", "Relu"}

    def _last_steps(self) -> set[str]:
        nodes = list(self.proto.graph.node)
        return {node.op_type for node in nodes[nodes.index(self._layers[-1]) :]} if self._layers else set()

    def changed(self, changes: Mapping[str, Tensor], *, show_features: bool = False) -> tuple[Any, OnnxValues]:
        """Return a copy of the model, and its values. `show_features` adds the head's input as a last output."""
        proto, values = self._copy(), self.values.copy()
        laid_out = in_order({name: new.T if name in self._transposed else new for name, new in changes.items()})
        initializers = {stored.name for stored in proto.graph.initializer}
        for name, stored in stored_in(proto.graph):
            if name in changes:
                clear_values(stored)
                raw = bytes_of(laid_out[name].to(PLAIN[stored.data_type]))
                stored.raw_data = values.token(raw) if name in initializers else bytes(raw)
        if show_features:
            proto.graph.output.add(name=self._layers[-1].input[0])
        return proto, values

    def skeleton(self) -> bytes:
        """Without the values of `layer_names`, which `changed` can put back."""
        proto, names = self._copy(), self.layer_names
        for stored in (stored for name, stored in stored_in(proto.graph) if name in names):
            clear_values(stored)
        return b"".join(self.values.as_one_file(proto))

    @property
    def layer_names(self) -> set[str]:
        return {node.input[1] for node in self._layers}

    def _copy(self) -> Any:
        proto = type(self.proto)()
        proto.CopyFrom(self.proto)
        return proto
