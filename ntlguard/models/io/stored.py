"""A model of any architecture as it was given: its tensors, and a way to write others in the same form."""

import io
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_small, read_start
from ntlguard.core.limits import MAX_HEADER_BYTES, MAX_ONNX_BYTES
from ntlguard.core.progress import note
from ntlguard.data.classes import listing
from ntlguard.models.io.onnx_graph import OnnxGraph, is_onnx
from ntlguard.models.io.pickles import Where
from ntlguard.models.io.sets import choose_weights, copies_of
from ntlguard.models.io.weights import (
    GET_AGAIN,
    Tensors,
    is_pickle,
    read_checkpoint,
    read_safetensors,
    require_model_size,
)
from ntlguard.models.tensors import saveable
from ntlguard.workspace.folder import PYTORCH_SUFFIXES

WEIGHTS_IN_FOLDERS = (
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
)  # fmt: skip
_ALSO_IN_FOLDERS = ("model-*-of-*.safetensors", "model.pth")
# Anything else in a folder may be the same weights in another format, which must not ship unmarked.
_CARRIED_ALONG = ("", ".json", ".md", ".py", ".txt", ".yaml", ".yml")


class StoredModel(ABC):
    path: Path
    tensors: Tensors
    metadata: Mapping[str, str] = {}
    configuration: Path | None = None
    """The folder that says how to build it, where that is not `path`."""
    suffixes: tuple[str, ...]
    """Those that a file written from it may have, the usual one first. A folder has none."""

    @abstractmethod
    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        """The model at `out`, with these tensors changed and all else as it was."""

    def targets(self, out: Path) -> list[Path]:
        return [out]

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        """Refuse now what `files` could not do for these tensors, and warn of what it does less well."""
        return []

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        return {**self.tensors, **changes}


class _OneSetOfMany(StoredModel):
    """Tied weights stay equal, and a second copy of the weights gets the same change, or it would ship unmarked."""

    def __init__(self, path: Path, whole: Mapping[Where, Tensor], chosen: list[Where]) -> None:
        self.path, self._whole, self._where = path, whole, {where[-1]: where for where in chosen}
        self.tensors = {name: whole[where] for name, where in self._where.items()}
        own = set(map(_place, self.tensors.values()))
        self._others = {where: it for where, it in whole.items() if _place(it) not in own}

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        by_place = {_place(self.tensors[name]): values for name, values in changes.items()}
        return {name: by_place.get(_place(it), it) for name, it in self.tensors.items()}

    def _everywhere(self, changes: Mapping[str, Tensor]) -> dict[Where, Tensor]:
        copies = copies_of({name: self.tensors[name] for name in changes}, self._others)
        moved = {
            where: (self._others[where].double() + changes[name].double() - self.tensors[name]).to(
                self._others[where].dtype
            )
            for where, name in copies.items()
        }
        return moved | {self._where[name]: values for name, values in changes.items()}

    def _about_others(self, names: tuple[str, ...]) -> list[str]:
        largest = max(names, key=lambda name: self.tensors[name].numel())
        if copies := copies_of({largest: self.tensors[largest]}, self._others):
            places = listing([".".join(where) for where in copies], 2, longest=80)
            return [
                f"Its second copy of the weights (as in {places}) gets the same noise, at a cost that is unmeasured."
            ]
        twins = [where for where, it in self._others.items() if it.shape == self.tensors[largest].shape]
        if unlike := [".".join(where) for where in twins if largest.split(".")[-2:] == where[-1].split(".")[-2:]]:
            return [f"It also holds other weights (as in {unlike[0][:80]}), which stay UNMARKED. Do not ship those."]
        return []


class SafetensorsFile(_OneSetOfMany):
    suffixes = (".safetensors",)

    def __init__(self, path: Path, weights: str | None = None) -> None:
        tensors, self.metadata = read_safetensors(path)
        whole: dict[Where, Tensor] = {(name,): tensor for name, tensor in tensors.items()}
        has_layers = any(tensor.ndim > 1 for tensor in tensors.values())  # A shard may have none.
        super().__init__(path, whole, choose_weights(whole, weights, path) if has_layers else list(whole))

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        tensors = {where[0]: it for where, it in {**self._whole, **self._everywhere(changes)}.items()}
        return {out: _in_one_order(safetensors.torch.save(tensors, dict(self.metadata) or None))}

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        return self._about_others(names)


class PyTorchFile(_OneSetOfMany):
    def __init__(self, path: Path, weights: str | None = None) -> None:
        self._checkpoint = read_checkpoint(path)
        super().__init__(path, self._checkpoint.tensors, choose_weights(self._checkpoint.tensors, weights, path))
        own = [path.suffix] if path.suffix in PYTORCH_SUFFIXES else []
        self.suffixes = tuple(dict.fromkeys([*own, *PYTORCH_SUFFIXES, ".safetensors"]))

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        if out.suffix == ".safetensors":
            return {out: safetensors.torch.save(saveable(self.changed(changes)))}
        everywhere = self._everywhere(changes).items()
        return {
            out: self._checkpoint.changed({where: it for where, it in everywhere if self._checkpoint.can_change(where)})
        }

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        if out.suffix == ".safetensors":
            return []
        if not all(self._checkpoint.can_change(self._where[name]) for name in names):
            raise InputError(
                f"{self.path}: its weights are stored sparsely.", "Give an --out that ends in .safetensors."
            )
        return self._about_others(names)


class ModuleInMemory(_OneSetOfMany):
    suffixes = (".safetensors", *PYTORCH_SUFFIXES)

    def __init__(self, module: nn.Module) -> None:
        self.module, state = module, getattr(module, "_orig_mod", module).state_dict()
        whole: dict[Where, Tensor] = {(name,): it.cpu() for name, it in state.items() if isinstance(it, Tensor)}
        super().__init__(path_of(module), whole, list(whole))

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        tensors = saveable(self.changed(changes))
        if out.suffix == ".safetensors":
            return {out: safetensors.torch.save(tensors)}
        content = io.BytesIO()
        torch.save(tensors, content)
        return {out: content.getvalue()}


class OnnxFile(StoredModel):
    suffixes = (".onnx",)

    def __init__(self, path: Path) -> None:
        self.path = path
        self.graph, self.tensors = OnnxGraph.read(path)
        self.metadata = self.graph.metadata

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        return {out: self.graph.serialise(changes)}

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        if sum(tensor.nbytes for tensor in self.tensors.values()) > MAX_ONNX_BYTES:
            raise InputError(
                f"{self.path}: it has over {MAX_ONNX_BYTES / 10**9:g} GB of weights, more than one ONNX file holds.",
                "Mark the weights that it was exported from.",
            )
        return []


class ModelFolder(StoredModel):
    """As timm and transformers save a model."""

    suffixes = ()

    def __init__(self, path: Path) -> None:
        self.path = path
        files = next(filter(None, (sorted(path.glob(it)) for it in (*WEIGHTS_IN_FOLDERS, *_ALSO_IN_FOLDERS))), None)
        if files is None:
            raise InputError(f"{path}: this folder holds no model.safetensors.", "Give the file of weights itself.")
        if files[0].suffix == ".json":
            files = [path / name for name in shards_in(files[0])]
        require_model_size(path, sum(file.stat().st_size for file in files if file.exists()))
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


def _in_one_order(content: bytes) -> bytes:
    """safetensors orders its metadata at random, and the same model should be the same file."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    if len(header.get("__metadata__", ())) < 2:
        return content
    header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, memoryview(content)[end:]])


def shards_in(index: Path) -> list[str]:
    try:
        names = sorted(set(json.loads(read_small(index, "index of shards"))["weight_map"].values()))
        if names and all(Path(name).name == name and name != index.name for name in names):
            return names
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise InputError(f"{index}: it lists no shards in its own folder, or is damaged.", GET_AGAIN)


def path_of(model: Path | nn.Module) -> Path:
    """For messages, and for a private folder beside it. Nothing lies at a module's."""
    return Path(f"<{type(model).__name__}>") if isinstance(model, nn.Module) else model


def open_stored(model: Path | nn.Module, weights: str | None = None) -> StoredModel:
    """Its tensors may be anything: a mask holds infinities, and a thief can add a NaN that nothing reads."""
    if isinstance(model, Path) and not os.path.isdir(model) and not is_onnx(model):
        return (PyTorchFile if is_pickle(read_start(model, 64, "model")) else SafetensorsFile)(model, weights)
    if weights is not None:
        raise InputError(
            f"--weights: {path_of(model)} is no checkpoint with several sets of weights.", "Drop the flag."
        )
    if isinstance(model, nn.Module):
        return ModuleInMemory(model)
    return ModelFolder(model) if os.path.isdir(model) else OnnxFile(model)


def _of(part: StoredModel, changes: Mapping[str, Tensor]) -> Tensors:
    return {name: values for name, values in changes.items() if name in part.tensors}


def _place(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
