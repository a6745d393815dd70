"""Core ML's file of weights. A compiled model, as an app holds it, has this file and no graph that can be read."""

import struct
from pathlib import Path

import torch

from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_TENSORS
from ntlguard.formats.base import ReadOnlyModel
from ntlguard.formats.mapped import map_file, part_of, view_of
from ntlguard.formats.refusals import reading

_SENTINEL, _RECORD = 0xDEADBEEF, 64
# By MILBlob's BlobDataType. The rest are read as bytes.
_DTYPES = {1: torch.float16, 2: torch.float32, 4: torch.int8, 5: torch.bfloat16, 6: torch.int16, 14: torch.int32}


def blob_at(content: memoryview, record: int) -> tuple[memoryview, torch.dtype, int]:
    """Return its bytes, their dtype, and where the next blob's record is."""
    sentinel, kind, size, start = struct.unpack_from("<IIQQ", part_of(content, record, _RECORD))
    if sentinel != _SENTINEL or start < record + _RECORD:
        raise ValueError("a weight is not where it should be")
    return part_of(content, start, size), _DTYPES.get(kind, torch.uint8), start + size + -(start + size) % _RECORD


class CoreMlWeights(ReadOnlyModel):
    """Its tensors are flat, since their shapes are in the graph."""

    suffixes = ()
    called = "a compiled Core ML model"

    def __init__(self, path: Path, weights: str | None = None) -> None:
        with reading(path):
            content, record, tensors = map_file(path), _RECORD, {}
            if (count := int.from_bytes(content[:4], "little")) > MAX_TENSORS:
                raise ValueError(f"it has over {MAX_TENSORS:,} tensors")
            for number in range(count):
                stored, dtype, record = blob_at(content, record)
                tensors[f"blob {number}"] = view_of(stored, dtype)
            super().__init__(path, tensors, len(content))

    @classmethod
    def accepts(cls, path: Path) -> bool:
        start = read_start(path, 2 * _RECORD, "model") if path.is_file() else b""
        return start[4:8] == struct.pack("<I", 2) and start[_RECORD : _RECORD + 4] == struct.pack("<I", _SENTINEL)
