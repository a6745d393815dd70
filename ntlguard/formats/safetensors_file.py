"""A safetensors file."""

import json
from pathlib import Path

import safetensors.torch
from torch import Tensor

from ntlguard.core.files import read_start
from ntlguard.formats.base import Transform
from ntlguard.formats.one_set import OneSetOfMany
from ntlguard.formats.pickles import Where
from ntlguard.formats.sets import choose_weights
from ntlguard.formats.tensors import saveable
from ntlguard.formats.weights import is_safetensors, read_safetensors


class SafetensorsFile(OneSetOfMany):
    suffixes = (".safetensors",)

    def __init__(self, path: Path, weights: str | None = None) -> None:
        tensors, self.metadata = read_safetensors(path)
        whole: dict[Where, Tensor] = {(name,): tensor for name, tensor in tensors.items()}
        has_layers = any(tensor.ndim > 1 for tensor in tensors.values())  # A shard may have none.
        super().__init__(path, whole, choose_weights(whole, weights, path) if has_layers else list(whole))

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return path.is_file() and is_safetensors(read_start(path, 64, "model"))

    def write(self, out: Path, transform: Transform) -> dict[Path, bytes]:
        changes = self._changes_by(transform)
        written = saveable({where[0]: tensor for where, tensor in self._everywhere(changes).items()})
        tensors = {where[0]: tensor for where, tensor in self._whole.items()} | written
        return {out: _in_one_order(safetensors.torch.save(tensors, dict(self.metadata) or None))}

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        return [*super().require_writable(names, out), *self._about_others(names)]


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
