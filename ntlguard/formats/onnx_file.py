"""An ONNX file, and ONNX Runtime on it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_ONNX_BYTES
from ntlguard.formats.base import Input, LoadedModel, Session, Transform
from ntlguard.formats.copies import Leftovers
from ntlguard.formats.onnx_graph import OnnxGraph, cause_of, damaged, is_onnx, require_onnx
from ntlguard.formats.weights import Tensors

_TYPES = {"float": "float32", "double": "float64"}


class OnnxFile(LoadedModel):
    suffixes = (".onnx",)
    has_own_names = True

    def __init__(
        self, path: Path, weights: str | None = None, *, parsed: tuple[OnnxGraph, Tensors] | None = None
    ) -> None:
        """With `parsed`, the path only names it."""
        self.path = path
        self.graph, self.tensors = parsed or OnnxGraph.read(path)
        self.metadata, self.head = self.graph.metadata, self.graph.head

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return is_onnx(path)

    def session(self, changes: Mapping[str, Tensor] | None = None) -> Session:
        if changes is None:
            return OnnxSession(self.path)
        layers = {name: self.tensors[name] for name in self.graph.layer_names}
        return OnnxSession(self.path, self.graph.serialise({**layers, **changes}, show_features=bool(self.head)))

    def skeleton(self) -> bytes:
        return self.graph.skeleton()

    @property
    def ends_in_sigmoid(self) -> bool:
        return self.graph.ends_in_sigmoid

    def write(self, out: Path, transform: Transform) -> dict[Path, bytes]:
        changes = self._changes_by(transform)
        return {out: self.graph.serialise(changes)}

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        if sum(tensor.nbytes for tensor in self.tensors.values()) > MAX_ONNX_BYTES:
            raise InputError(
                f"{self.path}: it has over {MAX_ONNX_BYTES / 10**9:g} GB of weights, more than one ONNX file holds.",
                "Mark the weights that it was exported from.",
            )
        return super().require_writable(names, out)

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        return self.graph.leftovers(changed)

    @property
    def undecoded(self) -> int:
        return self.graph.nested_values


class OnnxSession:
    def __init__(self, path: Path, content: bytes | None = None) -> None:
        """With `content`, the path only names it."""
        require_onnx(path, "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            self._session = onnxruntime.InferenceSession(content or path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no other base.
            raise damaged(path, error) from error
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.inputs: Sequence[Input] = list(map(_input, self._session.get_inputs()))

    def run(self, array: Any) -> list[Any]:
        try:
            return self._session.run(None, {self._session.get_inputs()[0].name: array})
        except Exception as error:
            raise ValueError(cause_of(error)) from error


def _input(declared: Any) -> Input:
    kind = declared.type.removeprefix("tensor(").removesuffix(")")
    shape = [length if isinstance(length, int) and length > 0 else None for length in declared.shape]
    return Input(_TYPES.get(kind, kind), shape)
