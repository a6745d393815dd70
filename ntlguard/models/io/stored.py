"""A model of any architecture as it was given: its tensors, and a way to write others in the same form."""

import io
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_small, read_start
from ntlguard.core.limits import MAX_ONNX_BYTES
from ntlguard.core.progress import note
from ntlguard.data.classes import listing
from ntlguard.models.io.copies import Leftovers, WeightSearch, require_no_copies, unchanged
from ntlguard.models.io.extras import WEIGHTS_OF_MODULES, Extras, extras_of
from ntlguard.models.io.onnx_graph import OnnxGraph, is_onnx
from ntlguard.models.io.pickles import Where
from ntlguard.models.io.sets import choose_weights, copies_of, in_optimiser
from ntlguard.models.io.weights import (
    GET_AGAIN,
    Tensors,
    is_pickle,
    read_checkpoint,
    read_safetensors,
    require_model_size,
)
from ntlguard.models.tensors import saveable, with_twins
from ntlguard.vault.folder import PYTORCH_SUFFIXES

WEIGHTS_IN_FOLDERS = (
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
)  # fmt: skip
_ALSO_IN_FOLDERS = ("model-*-of-*.safetensors", "model.pth")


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
        changed = with_twins({name: self.tensors[name] for name in names}, self.tensors)
        require_no_copies(self.path, self.tensors, names, self.leftovers(changed, out))
        return []

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        """All the numbers that `files` leaves as they are, when these tensors change."""
        return unchanged(self.tensors, changed)

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        return {**self.tensors, **changes}

    def other_weights(self) -> Tensors:
        """Those that lie beside the chosen set, and are not an optimiser's."""
        return {}

    @property
    def undecoded(self) -> int:
        """About how many more values it holds, in a form that is not read."""
        return 0


class _Companions(NamedTuple):
    """The tensors beside the chosen set that must change with it."""

    copies: dict[Where, tuple[str, float]]
    cleared: list[Where]


class _OneSetOfMany(StoredModel):
    """Tied weights stay equal, and a second copy of the weights gets the same change, or it would ship unmarked."""

    def __init__(self, path: Path, whole: Mapping[Where, Tensor], chosen: list[Where]) -> None:
        self.path, self._whole, self._where = path, whole, {where[-1]: where for where in chosen}
        self.tensors = {name: whole[where] for name, where in self._where.items()}
        own = set(map(_place, self.tensors.values()))
        self._others = {where: tensor for where, tensor in whole.items() if _place(tensor) not in own}
        self._companions: dict[frozenset[str], _Companions] = {}

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        by_place = {_place(self.tensors[name]): values for name, values in changes.items()}
        return {name: by_place.get(_place(tensor), tensor) for name, tensor in self.tensors.items()}

    def other_weights(self) -> Tensors:
        return {"/".join(where): tensor for where, tensor in self._others.items() if not in_optimiser(where)}

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        written = set(self._settled(changed))
        return ((".".join(where), tensor) for where, tensor in self._whole.items() if where not in written)

    def _settled(self, names: Collection[str]) -> list[Where]:
        """Those that need no search: they are rewritten, or are layers in their own right."""
        (copies, cleared), doubtful = self._companions_of(names), dict(unchanged(self.tensors, names))
        own = (where for name, where in self._where.items() if names and name not in doubtful)
        return [*own, *copies, *cleared]

    def _can_change(self, where: Where) -> bool:
        return True

    def _companions_of(self, names: Collection[str]) -> _Companions:
        if (key := frozenset(names)) not in self._companions:
            layers = {name: self.tensors[name] for name in sorted(names)}
            shapes = {tensor.shape for tensor in layers.values()}
            others = {where: tensor for where, tensor in self._others.items() if self._can_change(where)}
            copies = copies_of(layers, others)
            # Under weight decay, the momentum of a unit that learns nothing is a multiple of its weights.
            state = [where for where in others if in_optimiser(where) and others[where].shape in shapes]
            search = WeightSearch(layers if state else {})
            cleared = [where for where in state if where not in copies and search.found_in(others[where])]
            self._companions[key] = _Companions(copies, cleared)
        return self._companions[key]

    def _everywhere(self, changes: Mapping[str, Tensor]) -> dict[Where, Tensor]:
        copies, cleared = self._companions_of(changes)
        found = {where: torch.zeros_like(self._others[where]) for where in cleared}
        for where, (name, times) in copies.items():
            other, before = self._others[where], self.tensors[name]
            moved = other.double() + times * (changes[name].double() - before.double())
            # Added to a copy that is rounded already, most of the noise would be rounded away.
            is_rounded = other.itemsize < before.itemsize and other.float().equal(before.to(other.dtype).float())
            found[where] = (changes[name] if is_rounded else moved).to(other.dtype)
        return found | {self._where[name]: values for name, values in changes.items()}

    def _about_others(self, names: tuple[str, ...]) -> list[str]:
        (copies, cleared), warnings = self._companions_of(names), []
        largest = max(names, key=lambda name: self.tensors[name].numel())
        if seconds := [".".join(where) for where, (name, _) in copies.items() if name == largest]:
            places = listing(seconds, 2, longest=80)
            warnings.append(
                f"Its second copy of the weights (as in {places}) gets the same noise, at a cost that is unmeasured."
            )
        if cleared:
            warnings.append(
                f"Its optimiser's state shows the weights (as in {'.'.join(cleared[0])[:80]}), so that is reset."
            )
        rest = (where for where in self._others if where and where not in copies)
        alike = (where for where in rest if self._others[where].shape == self.tensors[largest].shape)
        if unlike := [".".join(where) for where in alike if largest.split(".")[-2:] == where[-1].split(".")[-2:]]:
            warnings.append(
                f"It also holds other weights (as in {unlike[0][:80]}), which stay UNMARKED. Do not ship those."
            )
        return warnings


class SafetensorsFile(_OneSetOfMany):
    suffixes = (".safetensors",)

    def __init__(self, path: Path, weights: str | None = None) -> None:
        tensors, self.metadata = read_safetensors(path)
        whole: dict[Where, Tensor] = {(name,): tensor for name, tensor in tensors.items()}
        has_layers = any(tensor.ndim > 1 for tensor in tensors.values())  # A shard may have none.
        super().__init__(path, whole, choose_weights(whole, weights, path) if has_layers else list(whole))

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        written = saveable({where[0]: tensor for where, tensor in self._everywhere(changes).items()})
        tensors = {where[0]: tensor for where, tensor in self._whole.items()} | written
        return {out: _in_one_order(safetensors.torch.save(tensors, dict(self.metadata) or None))}

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        return [*super().require_writable(names, out), *self._about_others(names)]


class PyTorchFile(_OneSetOfMany):
    def __init__(self, path: Path, weights: str | None = None) -> None:
        self._checkpoint = read_checkpoint(path)
        super().__init__(path, self._checkpoint.tensors, choose_weights(self._checkpoint.tensors, weights, path))
        own = [path.suffix] if path.suffix in PYTORCH_SUFFIXES else []
        self.suffixes = tuple(dict.fromkeys([*own, *PYTORCH_SUFFIXES, ".safetensors"]))

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        if out.suffix == ".safetensors":
            return {out: safetensors.torch.save(saveable(self.changed(changes)))}
        return {out: self._checkpoint.changed(self._everywhere(changes))}

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        if out.suffix == ".safetensors":
            return unchanged(self.tensors, changed)
        return self._checkpoint.leftovers(filter(self._can_change, self._settled(changed)))

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        if out.suffix == ".safetensors":
            return super().require_writable(names, out)
        changed = with_twins({name: self.tensors[name] for name in names}, self.tensors)
        if not all(self._can_change(self._where[name]) for name in changed):
            raise InputError(
                f"{self.path}: its weights are stored sparsely.", "Give an --out that ends in .safetensors."
            )
        return [*super().require_writable(names, out), *self._about_others(names)]

    @property
    def undecoded(self) -> int:
        return self._checkpoint.undecoded_bytes // 4

    def _can_change(self, where: Where) -> bool:
        return self._checkpoint.can_change(where)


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
        return super().require_writable(names, out)

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        return self.graph.leftovers(changed)

    @property
    def undecoded(self) -> int:
        return self.graph.nested_values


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

    @cached_property
    def _extras(self) -> Extras:
        return extras_of(self.path, [part.path for part in self._parts])

    def targets(self, out: Path) -> list[Path]:
        return [out / name for name in (*(part.path.name for part in self._parts), *self._extras.carried)]

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        return {name: it for part in self._parts for name, it in part.changed(_of(part, changes)).items()}

    def other_weights(self) -> Tensors:
        return {name: tensor for part in self._parts for name, tensor in part.other_weights().items()}

    @property
    def undecoded(self) -> int:
        return sum(part.undecoded for part in self._parts)

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        if left_out := self._extras.left_out:
            note(f"Not copying {listing(left_out)} from {self.path}: only what is known to be safe and needed ships.")
        return super().require_writable(names, out)

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        for part in self._parts:
            yield from part.leftovers([name for name in changed if name in part.tensors], part.path)
        for name, content in self._extras.carried.items():
            if Path(name).name in WEIGHTS_OF_MODULES:
                yield from ((name, array) for _, array in open_stored(self.path / name).leftovers((), out=Path()))
            else:
                yield name, content

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        written = {out / name: content for name, content in self._extras.carried.items()}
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
