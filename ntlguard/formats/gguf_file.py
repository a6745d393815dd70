"""A GGUF file, as llama.cpp reads it. The header is read here, since its own reader trusts the counts in it."""

import math
import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_TENSORS
from ntlguard.formats.base import split_packed
from ntlguard.formats.mapped import checked_shape, map_file, part_of, view_of
from ntlguard.formats.packed import Packed
from ntlguard.formats.patched import ContainerFile
from ntlguard.formats.refusals import reading, require_extra
from ntlguard.formats.spool import spooled
from ntlguard.formats.tensors import TensorInfo

_PLAIN = {
    0: torch.float32, 1: torch.float16, 24: torch.int8, 25: torch.int16, 26: torch.int32, 27: torch.int64,
    28: torch.float64, 30: torch.bfloat16,
}  # fmt: skip
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_MOST_VALUES, _USUAL_ALIGNMENT = 4 * 10**6, 32


class GgufFile(ContainerFile):
    suffixes = (".gguf",)
    called = "a GGUF file"

    def __init__(self, path: Path, weights: str | None = None) -> None:
        self.path, self._undecoded = path, 0
        with reading(path):
            header = _Header(content := map_file(path))
            found = {name: self._tensor(content[header.end :], *entry) for name, entry in header.tensors.items()}
            tensors, self._packed = split_packed(
                {name: own for name, own in found.items() if own is not None}, len(content)
            )
            self._shards = max(1, int(header.fields.get("split.count") or 1))
        super().__init__(path, content, {(name,): own for name, own in tensors.items()}, [(name,) for name in tensors])

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return path.is_file() and read_start(path, 64, "model").startswith(b"GGUF")

    def require_markable(self) -> None:
        if self._shards > 1:
            raise InputError(
                f"{self.path}: it is one of {self._shards:,} shards, and the others would ship unmarked.",
                "Join them with 'llama-gguf-split --merge', and mark that.",
            )

    def _tensor(self, data: memoryview, shape: tuple[int, ...], kind: int, start: int) -> Tensor | Packed | None:
        if kind in _PLAIN:
            return view_of(part_of(data, start, math.prod(shape) * _PLAIN[kind].itemsize), _PLAIN[kind], shape)
        require_extra(self.path, "a quantised GGUF file", "gguf", "gguf")
        import gguf

        try:
            known = gguf.GGMLQuantizationType(kind)
            block, size = gguf.GGML_QUANT_SIZES[known]
            gguf.dequantize(np.zeros(size, np.uint8), known)
        except (ValueError, KeyError, NotImplementedError):  # A type that is newer than this release of gguf.
            self._undecoded += math.prod(shape)
            return None
        if math.prod(shape) % block:
            raise ValueError("a tensor is no whole number of blocks")
        blocks = view_of(part_of(data, start, math.prod(shape) // block * size), torch.uint8).view(-1, size)
        return Packed(shape, partial(_decoded, blocks, block, known))


def _decoded(blocks: Tensor, block: int, kind: Any) -> Tensor:
    import gguf

    def decode(_: None, rows: slice) -> Tensor:
        with np.errstate(all="ignore"):
            return torch.from_numpy(gguf.dequantize(blocks[rows].numpy().reshape(-1), kind)).view(-1, block)

    return spooled({None: TensorInfo((len(blocks), block), torch.float32)}, decode)[None]


class _Header:
    def __init__(self, content: memoryview) -> None:
        self._content, self.end, self._values = content, 4, 0
        if (version := self._number("I")) not in (2, 3):
            raise ValueError(f"its version is {version}, and 2 and 3 are read in little-endian order")
        tensors, fields = self._number("Q"), self._number("Q")
        if max(tensors, fields) > MAX_TENSORS:
            raise ValueError(f"it has over {MAX_TENSORS:,} tensors or fields")
        self.fields = {self._name(): self._value(self._number("I")) for _ in range(fields)}
        self.tensors = {self._name(): (self._shape(), self._number("I"), self._number("Q")) for _ in range(tensors)}
        if len(self.tensors) < tensors:
            raise ValueError("two of its tensors have one name")
        self.end += -self.end % int(self.fields.get("general.alignment") or _USUAL_ALIGNMENT)

    def _take(self, size: int) -> memoryview:
        self.end += size
        return part_of(self._content, self.end - size, size)

    def _number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._take(struct.calcsize(f"<{code}")))[0]

    def _name(self) -> str:
        return str(self._take(self._number("Q"))[:1000], "utf-8", "replace")

    def _shape(self) -> tuple[int, ...]:
        """The file lists the fastest axis first."""
        count = self._number("I")
        return checked_shape(self._take(8 * count).cast("Q")[:33].tolist())[::-1]

    def _value(self, kind: int) -> float | None:
        """Only numbers are needed."""
        if kind == _STRING:
            self._take(self._number("Q"))
            return None
        if kind != _ARRAY:
            return float(self._number(_NUMBERS[kind]))
        inner, count = self._number("I"), self._number("Q")
        if inner in _NUMBERS:
            self._take(count * struct.calcsize(f"<{_NUMBERS[inner]}"))
            return None
        self._values += count
        if self._values > _MOST_VALUES:
            raise ValueError(f"it has over {_MOST_VALUES:,} strings")
        for _ in range(count):
            self._value(inner)
        return None
