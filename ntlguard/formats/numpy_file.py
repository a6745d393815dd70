"""NumPy's own files, in which JAX and Flax models are often kept."""

import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.content import Reader
from ntlguard.core.files import read_start
from ntlguard.formats.base import ReadOnlyModel
from ntlguard.formats.mapped import checked_shape, map_file, part_of, view_of
from ntlguard.formats.pickles import Checkpoint
from ntlguard.formats.refusals import reading
from ntlguard.formats.zips import Zip, names_in_zip

_START = b"\x93NUMPY"


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype | None:
    """None for what is no number."""
    return getattr(torch, dtype.name, None) if dtype.kind in "fiub" else None


class NumpyFile(ReadOnlyModel):
    suffixes = (".npz", ".npy")
    called = "a NumPy file"

    def __init__(self, path: Path, weights: str | None = None) -> None:
        self._undecoded = 0
        with reading(path):
            arrays = {"array": (content := map_file(path))}
            if content[: len(_START)] != _START:
                content = (archive := Zip(content, bool)).content
                arrays = {name.removesuffix(".npy"): archive.read(name) for name in archive.names}
            tensors = dict(pair for name, array in arrays.items() for pair in self._tensors_in(name, array))
            super().__init__(path, tensors, len(content), self._undecoded)

    @classmethod
    def accepts(cls, path: Path) -> bool:
        names = names_in_zip(path)
        is_npz = bool(names) and all(name.endswith(".npy") for name in names)
        return is_npz or (path.is_file() and read_start(path, 64, "model").startswith(_START))

    def _tensors_in(self, name: str, content: memoryview) -> Iterator[tuple[str, Tensor]]:
        file: Any = Reader([content])
        is_first = np.lib.format.read_magic(file) == (1, 0)
        with warnings.catch_warnings(action="ignore"):
            read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
            shape, is_fortran, stored = read(file)
        data, step = content[file.tell() :], -1 if is_fortran else 1
        if stored.hasobject:  # This is what np.save makes of a dictionary.
            pickled = Checkpoint(data)
            self._undecoded += pickled.undecoded_bytes // 4
            yield from (("/".join([name, *where]), tensor) for where, tensor in pickled.tensors.items())
        # NumPy has no bfloat16, and saves JAX's as two opaque bytes.
        elif dtype := torch.bfloat16 if stored.str[1:] == "V2" else torch_dtype(stored):
            data = part_of(data, 0, math.prod(shape := checked_shape(shape)) * dtype.itemsize)
            if stored.byteorder == ">":
                data = memoryview(np.frombuffer(data, stored).byteswap().tobytes())
            yield name, view_of(data, dtype, shape[::step]).permute(list(range(len(shape)))[::step])
