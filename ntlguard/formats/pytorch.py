"""What torch.save wrote, and a module in memory."""

import io
from collections.abc import Collection
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.formats.base import Transform, path_of
from ntlguard.formats.copies import Leftovers, unchanged
from ntlguard.formats.one_set import OneSetOfMany
from ntlguard.formats.pickles import Where
from ntlguard.formats.sets import choose_weights
from ntlguard.formats.tensors import saveable, with_twins
from ntlguard.formats.weights import is_pickle, read_checkpoint

PYTORCH_SUFFIXES: tuple[str, ...] = (".pth", ".pt", ".bin", ".ckpt")


class PyTorchFile(OneSetOfMany):
    suffixes = PYTORCH_SUFFIXES

    def __init__(self, path: Path, weights: str | None = None) -> None:
        self._checkpoint = read_checkpoint(path)
        super().__init__(path, self._checkpoint.tensors, choose_weights(self._checkpoint.tensors, weights, path))
        own = [path.suffix] if path.suffix in PYTORCH_SUFFIXES else []
        self.suffixes = tuple(dict.fromkeys([*own, *PYTORCH_SUFFIXES, ".safetensors"]))

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return path.is_file() and is_pickle(read_start(path, 64, "model"))

    def write(self, out: Path, transform: Transform) -> dict[Path, bytes]:
        changes = self._changes_by(transform)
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


class ModuleInMemory(OneSetOfMany):
    suffixes = (".safetensors", *PYTORCH_SUFFIXES)

    def __init__(self, module: nn.Module) -> None:
        self.module, state = module, getattr(module, "_orig_mod", module).state_dict()
        whole: dict[Where, Tensor] = {
            (name,): tensor.cpu() for name, tensor in state.items() if isinstance(tensor, Tensor)
        }
        super().__init__(path_of(module), whole, list(whole))

    def write(self, out: Path, transform: Transform) -> dict[Path, bytes]:
        changes = self._changes_by(transform)
        tensors = saveable(self.changed(changes))
        if out.suffix == ".safetensors":
            return {out: safetensors.torch.save(tensors)}
        content = io.BytesIO()
        torch.save(tensors, content)
        return {out: content.getvalue()}
