"""An ONNX file, and ONNX Runtime on it."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ntlguard.core.content import FileContent
from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_ONNX_BYTES
from ntlguard.formats.archives import is_archive
from ntlguard.formats.base import Input, LoadedModel, Session, Transform, split_packed
from ntlguard.formats.copies import Leftovers
from ntlguard.formats.onnx_graph import OnnxGraph, cause_of, damaged, require_onnx
from ntlguard.formats.onnx_packed import packed_in
from ntlguard.formats.onnx_values import OnnxValues
from ntlguard.formats.protobuf import top_fields
from ntlguard.formats.pytorch import is_pickle
from ntlguard.formats.refusals import reading
from ntlguard.formats.safetensors_codec import is_safetensors
from ntlguard.formats.tensors import Tensors

_GRAPH_AND_OPSETS = {7, 8}
_TYPES = {"float": "float32", "double": "float64"}


class OnnxFile(LoadedModel):
    suffixes = (".onnx",)
    called = "an ONNX file"
    has_own_names = True

    def __init__(
        self, path: Path, weights: str | None = None, *, parsed: tuple[OnnxGraph, Tensors] | None = None
    ) -> None:
        """With `parsed`, the path only names it."""
        require_onnx(path, "onnx")
        self.path, self._packed = path, {}
        if parsed:
            self.graph, self._plain = parsed
        else:
            try:
                values = OnnxValues()
                self.graph = OnnxGraph(values.parse(path), values)
                self._plain, self._packed = self.graph.plain(), packed_in(self.graph.proto, values)
                split_packed({**self._plain, **self._packed}, sum(map(os.path.getsize, self.sources())))
            except Exception as error:
                raise damaged(path, error) from None
        self.metadata, self.head = self.graph.metadata, self.graph.head
        self._is_large = sum(tensor.nbytes for tensor in self._plain.values()) > MAX_ONNX_BYTES

    @classmethod
    def accepts(cls, path: Path) -> bool:
        if path.is_dir():
            return False
        start = read_start(path, 64, "model")
        is_named = path.suffix == ".onnx" and not is_safetensors(start) and not is_pickle(start)
        return (is_named and not is_archive(path)) or top_fields(path) >= _GRAPH_AND_OPSETS

    @cached_property
    def tensors(self) -> Tensors:
        with reading(self.path):
            return self._plain | self.graph.coarse()

    def plain(self) -> Tensors:
        return self._plain

    def sources(self) -> list[Path]:
        return [self.path, *self.graph.values.files]

    def session(self, changes: Mapping[str, Tensor] | None = None) -> Session:
        if changes is None:
            return OnnxSession(self.path)
        if self._is_large:
            raise InputError(
                f"{self.path}: it has over {MAX_ONNX_BYTES / 10**9:g} GB of weights, too many to run with changes.",
                "Mark it without --data.",
            )
        layers = {name: self._plain[name] for name in self.graph.layer_names if name in self._plain}
        proto, values = self.graph.changed({**layers, **changes}, show_features=bool(self.head))
        return OnnxSession(self.path, b"".join(values.as_one_file(proto)))

    def skeleton(self) -> bytes:
        return self.graph.skeleton()

    @property
    def ends_in_sigmoid(self) -> bool:
        return self.graph.ends_in_sigmoid

    @property
    def gives_features(self) -> bool:
        return self.graph.gives_features

    def targets(self, out: Path) -> list[Path]:
        return [out, *[out.with_name(f"{out.name}.data")] * self._is_large]

    def write(self, out: Path, transform: Transform) -> Mapping[Path, FileContent]:
        proto, values = self.graph.changed(self._changes_by(transform))
        if not self._is_large:
            return {out: values.as_one_file(proto)}
        graph, data = values.as_two_files(proto, self.targets(out)[1].name)
        return {self.targets(out)[1]: data, out: graph}

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        with reading(self.path):
            yield from self.graph.leftovers(changed)


class OnnxSession:
    def __init__(self, path: Path, content: bytes | None = None, *, is_ort: bool = False) -> None:
        """With `content`, the path only names it."""
        require_onnx(path, "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.load_model_format", "ORT" if is_ort else "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(content or path, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise damaged(path, error) from None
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
