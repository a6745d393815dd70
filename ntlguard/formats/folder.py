"""A folder, as timm, transformers and PEFT save a model."""

import json
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from torch import Tensor

from ntlguard.core.content import FileContent
from ntlguard.core.errors import InputError
from ntlguard.core.files import read_small
from ntlguard.core.progress import note
from ntlguard.data.classes import listing
from ntlguard.formats.base import LoadedModel, ModelFormat, Transform
from ntlguard.formats.copies import Leftovers
from ntlguard.formats.extras import WEIGHTS_OF_MODULES, Extras, extras_of
from ntlguard.formats.refusals import GET_AGAIN, require_model_size
from ntlguard.formats.stored import open_stored
from ntlguard.formats.tensors import Tensors

WEIGHTS_IN_FOLDERS = (
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
)  # fmt: skip
_ALSO_IN_FOLDERS = ("model-*-of-*.safetensors", "model.pth", "adapter_model.safetensors", "adapter_model.bin")


class ModelFolder(LoadedModel):
    suffixes = ()

    def __init__(self, path: Path, weights: str | None = None) -> None:
        self.path = path
        if not (files := weights_in(path)):
            raise InputError(f"{path}: this folder holds no model.safetensors.", "Give the file of weights itself.")
        if files[0].suffix == ".json":
            files = [path / name for name in shards_in(files[0])]
        require_model_size(path, sum(file.stat().st_size for file in files if file.exists()))
        self._parts = list(map(open_stored, files))
        self.tensors = {name: tensor for part in self._parts for name, tensor in part.tensors.items()}

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return path.is_dir()

    @cached_property
    def _extras(self) -> Extras:
        return extras_of(self.path, [part.path for part in self._parts])

    def require_no_code(self) -> None:
        for part in self._parts:
            part.require_no_code()

    def sources(self) -> list[Path]:
        return [part.path for part in self._parts]

    def targets(self, out: Path) -> list[Path]:
        return [out / name for name in (*(part.path.name for part in self._parts), *self._extras.carried)]

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        return {name: tensor for part in self._parts for name, tensor in part.changed(_of(part, changes)).items()}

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

    def write(self, out: Path, transform: Transform) -> Mapping[Path, FileContent]:
        changes = self._changes_by(transform)
        written: dict[Path, FileContent] = {out / name: content for name, content in self._extras.carried.items()}
        for part in self._parts:
            written |= part.files(_of(part, changes), out / part.path.name)
        return written


def weights_in(folder: Path) -> list[Path]:
    found = (sorted(folder.glob(pattern)) for pattern in (*WEIGHTS_IN_FOLDERS, *_ALSO_IN_FOLDERS))
    return next(filter(None, found), [])


def shards_in(index: Path) -> list[str]:
    try:
        names = sorted(set(json.loads(read_small(index, "index of shards"))["weight_map"].values()))
        if names and all(Path(name).name == name and name != index.name for name in names):
            return names
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise InputError(f"{index}: it lists no shards in its own folder, or is damaged.", GET_AGAIN)


def _of(part: ModelFormat, changes: Mapping[str, Tensor]) -> Tensors:
    return {name: values for name, values in changes.items() if name in part.tensors}
