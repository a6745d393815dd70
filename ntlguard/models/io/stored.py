"""A model of any architecture as it lies on disk: its tensors, and a way to write others in the same form."""

import copy
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_HEADER_BYTES, MAX_ONNX_BYTES
from ntlguard.core.progress import note
from ntlguard.data.classes import listing
from ntlguard.models.io.onnx_graph import OnnxGraph, is_onnx
from ntlguard.models.io.weights import Tensors, is_pickle, read_checkpoint, read_safetensors, tensors_among
from ntlguard.models.tensors import saveable
from ntlguard.workspace.folder import PYTORCH_SUFFIXES

_IN_FOLDERS = ("model.safetensors", "model-*-of-*.safetensors", "pytorch_model.bin", "model.pth")
# Anything else in a folder may be the same weights in another format, which must not ship unmarked.
_CARRIED_ALONG = ("", ".json", ".md", ".py", ".txt", ".yaml", ".yml")
_SAME_WEIGHTS = 0.9


class StoredModel(ABC):
    path: Path
    tensors: Tensors
    metadata: Mapping[str, str] = {}
    suffixes: tuple[str, ...]
    """Those that a file written from it may have, the usual one first. A folder has none."""

    @abstractmethod
    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        """The model at `out`, with these tensors changed and all else as it was."""

    def targets(self, out: Path) -> list[Path]:
        return [out]

    def require_writable(self, names: tuple[str, ...], out: Path) -> None:
        """Refuse now what `files` could not do well for these tensors."""
        return None

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        return {**self.tensors, **changes}


class SafetensorsFile(StoredModel):
    suffixes = (".safetensors",)

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tensors, self.metadata = read_safetensors(path, pickles=True)

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        return {out: safetensors.torch.save(self.changed(changes), dict(self.metadata) or None)}


class PyTorchFile(StoredModel):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._whole, self._weights = read_checkpoint(path)
        self._found = {str(name): it for name, it in self._weights.items() if isinstance(it, Tensor)}
        self.tensors = saveable(tensors_among(self._weights))
        own = [path.suffix] if path.suffix in PYTORCH_SUFFIXES else []
        self.suffixes = tuple(dict.fromkeys([*own, *PYTORCH_SUFFIXES, ".safetensors"]))

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        """Tied weights are one tensor under several names, and must stay equal."""
        by_place = {_place(self._found[name]): values for name, values in changes.items()}
        tied = {name: by_place[_place(it)].clone() for name, it in self._found.items() if _place(it) in by_place}
        return {**self.tensors, **tied}

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        if out.suffix == ".safetensors":
            return {out: safetensors.torch.save(self.changed(changes))}
        whole, found = copy.deepcopy((self._whole, self._found))
        for name, values in changes.items():
            found[name].detach().copy_(values)
        content = io.BytesIO()
        torch.save(whole, content)
        return {out: content.getvalue()}

    def require_writable(self, names: tuple[str, ...], out: Path) -> None:
        largest = max((self._found[name] for name in names), key=torch.numel)
        for where, other in _tensors_in(self._whole, "", skip=self._weights):
            if out.suffix == ".safetensors" or other.shape != largest.shape or _place(other) == _place(largest):
                continue
            if F.cosine_similarity(other.flatten().float(), largest.flatten().float(), 0) > _SAME_WEIGHTS:
                raise InputError(
                    f"{self.path}: it holds a second copy of the weights, at {where[1:80]}, which would ship unmarked.",
                    "Save the weights that you ship alone, or give an --out that ends in .safetensors.",
                )


class OnnxFile(StoredModel):
    suffixes = (".onnx",)

    def __init__(self, path: Path) -> None:
        self.path = path
        self.graph, self.tensors = OnnxGraph.read(path)
        self.metadata = self.graph.metadata

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        return {out: self.graph.serialise(changes)}

    def require_writable(self, names: tuple[str, ...], out: Path) -> None:
        if sum(tensor.nbytes for tensor in self.tensors.values()) > MAX_ONNX_BYTES:
            raise InputError(
                f"{self.path}: it has over {MAX_ONNX_BYTES / 10**9:g} GB of weights, more than one ONNX file holds.",
                "Mark the weights that it was exported from.",
            )


class ModelFolder(StoredModel):
    """As timm and transformers save a model."""

    suffixes = ()

    def __init__(self, path: Path) -> None:
        self.path = path
        files = next(filter(None, (sorted(path.glob(pattern)) for pattern in _IN_FOLDERS)), None)
        if files is None:
            raise InputError(f"{path}: this folder holds no {_IN_FOLDERS[0]}.", "Give the file of weights itself.")
        self._parts = list(map(open_stored, files))
        self.tensors = {name: tensor for part in self._parts for name, tensor in part.tensors.items()}
        self._others = [it for it in sorted(path.iterdir()) if it not in files and not it.name.startswith(".")]
        self._carried = [
            it
            for it in self._others
            if it.suffix.lower() in _CARRIED_ALONG and it.is_file() and it.stat().st_size <= MAX_HEADER_BYTES
        ]

    def targets(self, out: Path) -> list[Path]:
        return [out / file.name for file in (*(part.path for part in self._parts), *self._carried)]

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        return {name: it for part in self._parts for name, it in part.changed(_of(part, changes)).items()}

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        if left_out := [it.name for it in self._others if it not in self._carried]:
            note(f"Not copying {listing(left_out)} from {self.path}: nothing in there would be marked.")
        written = {out / it.name: read_start(it, MAX_HEADER_BYTES, "file") for it in self._carried}
        for part in self._parts:
            written |= part.files(_of(part, changes), out / part.path.name)
        return written


def open_stored(path: Path) -> StoredModel:
    """Its tensors may be anything: a mask holds infinities, and a thief can add a NaN that nothing reads."""
    if os.path.isdir(path):
        return ModelFolder(path)
    if is_onnx(path):
        return OnnxFile(path)
    return PyTorchFile(path) if is_pickle(read_start(path, 64, "model")) else SafetensorsFile(path)


def _of(part: StoredModel, changes: Mapping[str, Tensor]) -> Tensors:
    return {name: values for name, values in changes.items() if name in part.tensors}


def _place(tensor: Tensor) -> tuple[int, torch.Size]:
    return tensor.data_ptr(), tensor.shape


def _tensors_in(value: object, where: str, skip: object) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield where, value
    elif isinstance(value, Mapping | list | tuple):
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            if value is not skip or not isinstance(inner, Tensor):
                yield from _tensors_in(inner, f"{where}/{name}", skip)
