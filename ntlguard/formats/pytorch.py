"""What torch.save and torch.jit.save wrote, and a module in memory."""

import io
import os
from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from ntlguard.core.content import FileContent
from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.core.progress import note
from ntlguard.formats.base import Transform, path_of
from ntlguard.formats.copies import Leftovers, unchanged
from ntlguard.formats.mapped import map_file
from ntlguard.formats.one_set import OneSetOfMany
from ntlguard.formats.packed import LazyTensors
from ntlguard.formats.patched import PatchedFile
from ntlguard.formats.pickled_objects import Where
from ntlguard.formats.pickles import Checkpoint
from ntlguard.formats.refusals import SAVE_ALONE, NoWeightsError, reading
from ntlguard.formats.safetensors_codec import is_safetensors, serialised
from ntlguard.formats.sets import choose_weights
from ntlguard.formats.tensors import saveable
from ntlguard.formats.zips import ZIP_START, names_in_zip

PYTORCH_SUFFIXES: tuple[str, ...] = (".pth", ".pt", ".bin", ".ckpt", ".ptl", ".torchscript")
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_FIRST_FORMAT = bytes.fromhex("6cfc9c46f9206aa85019")


def is_pickle(start: bytes) -> bool:
    """Whether it starts as a file of torch.save does, in either of its formats."""
    return not is_safetensors(start) and start.startswith((ZIP_START, *_PICKLES))


class PyTorchFile(PatchedFile):
    suffixes = PYTORCH_SUFFIXES
    has_sets = True

    def __init__(self, path: Path, weights: str | None = None) -> None:
        self.path = path
        with reading(path):
            self.checkpoint = found = Checkpoint(map_file(path))
        try:
            chosen = choose_weights(found.tensors, weights, path)
        except NoWeightsError:
            self.require_no_code()
            if not found.undecoded_bytes > os.path.getsize(path) / 2 > 2**16:
                raise
            raise InputError(f"{path}: its values are in a form that cannot be read.", SAVE_ALONE) from None
        super().__init__(path, found.content, found.tensors, chosen, found.archive)
        own = [path.suffix] if path.suffix in PYTORCH_SUFFIXES else []
        self.suffixes = tuple(dict.fromkeys([*own, *PYTORCH_SUFFIXES, ".safetensors"]))

    @classmethod
    def accepts(cls, path: Path) -> bool:
        start = read_start(path, 64, "model") if path.is_file() else b""
        if not is_pickle(start) or start.startswith(ZIP_START):
            # An archive may hold a file of that name too, but not with everything else in one folder beside it.
            names = [name.partition("/") for name in names_in_zip(path)]
            return len({top for top, _, _ in names}) == 1 and any(name == "data.pkl" for _, _, name in names)
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return _FIRST_FORMAT in start or file.read() == b"."

    def write(self, out: Path, transform: Transform) -> Mapping[Path, FileContent]:
        if out.suffix == ".safetensors":
            return {out: list(serialised(self.changed(self._changes_by(transform))))}
        return super().write(out, transform)

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        if out.suffix == ".safetensors":
            return unchanged(self.tensors, changed)
        return self.checkpoint.leftovers(filter(self._can_change, self._settled(changed)))

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        if out.suffix == ".safetensors":
            return OneSetOfMany.require_writable(self, names, out)
        return super().require_writable(names, out)

    def weights(self, *, beside: bool) -> LazyTensors:
        if self.checkpoint.code:
            note(f"Warning: {self.path} holds code ({self.checkpoint.code}). None of it is run here. Do not load it.")
        return super().weights(beside=beside)

    @property
    def undecoded(self) -> int:
        return self.checkpoint.undecoded_bytes // 4

    def _cannot_change(self) -> InputError:
        return InputError(
            f"{self.path}: its weights are stored sparsely, or as NumPy's arrays.",
            "Give an --out that ends in .safetensors.",
        )

    def require_no_code(self) -> None:
        if code := self.checkpoint.code:
            raise InputError(f"{self.path}: its pickle holds code ({code}), which is never loaded.", SAVE_ALONE)


class ModuleInMemory(OneSetOfMany):
    suffixes = (".safetensors", *PYTORCH_SUFFIXES[:4])

    def __init__(self, module: nn.Module) -> None:
        self.module, state = module, getattr(module, "_orig_mod", module).state_dict()
        whole: dict[Where, Tensor] = {
            (name,): tensor.cpu() for name, tensor in state.items() if isinstance(tensor, Tensor)
        }
        super().__init__(path_of(module), whole, list(whole))

    def write(self, out: Path, transform: Transform) -> Mapping[Path, FileContent]:
        tensors = self.changed(self._changes_by(transform))
        if out.suffix == ".safetensors":
            return {out: list(serialised(tensors))}
        torch.save(saveable(tensors), content := io.BytesIO())
        return {out: content.getvalue()}
