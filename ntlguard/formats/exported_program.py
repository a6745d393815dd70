"""A `.pt2` archive, as torch.export.save writes it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ntlguard.formats.base import ReadOnlyModel
from ntlguard.formats.mapped import checked_shape, map_file, view_of
from ntlguard.formats.pickles import Checkpoint
from ntlguard.formats.refusals import reading
from ntlguard.formats.zips import Zip, names_in_zip

_LISTING = re.compile(r"(?:[^/]*/)?data/(?:weights/[^/]*_weights|constants/[^/]*_constants)_config\.json")
# By the export schema's ScalarType.
_DTYPES = {
    1: torch.uint8, 2: torch.int8, 3: torch.int16, 4: torch.int32, 5: torch.int64, 6: torch.float16, 7: torch.float32,
    8: torch.float64, 12: torch.bool, 13: torch.bfloat16, 29: torch.float8_e4m3fn, 30: torch.float8_e5m2,
}  # fmt: skip


class ExportedProgram(ReadOnlyModel):
    """Before PyTorch 2.9 such an archive held a file of torch.save, which the search of archives finds."""

    suffixes = (".pt2",)
    called = "an exported program"

    def __init__(self, path: Path, weights: str | None = None) -> None:
        self._undecoded, self._records = 0, dict[str, memoryview]()
        with reading(path):
            self._archive = archive = Zip(map_file(path), re.compile(r"data/(weights|constants)/").search)
            tensors = dict[str, Tensor]()
            for number, listing in enumerate(filter(_LISTING.fullmatch, dict.fromkeys(archive.names))):
                for name, entry in json.loads(bytes(archive.read(listing)))["config"].items():
                    place = f"{listing.rpartition('/')[0]}/{entry['path_name']}"
                    tensors.update(self._tensors(f"{number}/{name}" if name in tensors else name, place, entry))
            # A compiled program may keep its weights in a library.
            self._undecoded += sum(archive.size(name) // 4 for name in archive.names if name.endswith(".so"))
            super().__init__(path, tensors, len(archive.content), self._undecoded)

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return any(map(_LISTING.fullmatch, names_in_zip(path)))

    def _tensors(self, name: str, place: str, entry: dict[str, Any]) -> Iterator[tuple[str, Tensor]]:
        is_new = place not in self._records
        record = self._records[place] = self._archive.read(place) if is_new else self._records[place]
        if entry["use_pickle"]:  # A subclass of Tensor, or some other object.
            if is_new:
                pickled = Checkpoint(record)
                self._undecoded += pickled.undecoded_bytes // 4
                yield from ((".".join([name, *where]), tensor) for where, tensor in pickled.tensors.items())
        elif (meta := entry["tensor_meta"])["dtype"] not in _DTYPES:
            self._undecoded += len(record)
        elif len(record):
            shape = checked_shape([size["as_int"] for size in meta["sizes"]])
            strides = [step["as_int"] for step in meta["strides"]]
            flat = view_of(record, _DTYPES[meta["dtype"]])
            yield name, flat.as_strided(shape, strides, meta["storage_offset"]["as_int"])
