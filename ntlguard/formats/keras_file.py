"""A model or its weights as Keras saves them: an HDF5 file, alone or in a `.keras` archive. Keras is not needed."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.content import Reader
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_TENSORS
from ntlguard.formats.mapped import checked_shape, map_file, part_of, view_of
from ntlguard.formats.numpy_file import torch_dtype
from ntlguard.formats.patched import ContainerFile
from ntlguard.formats.pickled_objects import Where
from ntlguard.formats.refusals import Room, reading, require_extra
from ntlguard.formats.zips import Zip, names_in_zip

_HDF5 = b"\x89HDF\r\n\x1a\n"
_MEMBER = "model.weights.h5"


class KerasFile(ContainerFile):
    suffixes: tuple[str, ...] = (".keras", ".h5", ".hdf5")
    called = "a Keras file"

    def __init__(self, path: Path, weights: str | None = None) -> None:
        require_extra(path, self.called, "h5py", "keras")
        self._undecoded = 0
        with reading(path):
            content = map_file(path)
            archive = None if content[: len(_HDF5)] == _HDF5 else Zip(content, _MEMBER.__eq__)
            whole = self._datasets(archive.read(_MEMBER) if archive else content)
        chosen: list[Where] = [where for where in whole if len(where) == 1]
        super().__init__(path, archive.content if archive else content, whole, chosen, archive)
        # Keras goes by the name, and wants this ending on a file that has weights alone.
        own = (".weights.h5",) * path.name.endswith(".weights.h5")
        self.suffixes = (".keras",) if archive else (*own, ".h5", ".hdf5")

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return path.is_file() and (read_start(path, 64, "model").startswith(_HDF5) or _MEMBER in names_in_zip(path))

    def _datasets(self, content: memoryview) -> dict[Where, Tensor]:
        import h5py

        found, room = dict[Where, Tensor](), Room(len(content))

        def visit(name: str | bytes, member: Any) -> None:
            if isinstance(member, h5py.Dataset) and (tensor := self._tensor(content, member, room)) is not None:
                name = name if isinstance(name, str) else name.decode(errors="replace")
                # A kernel ends in its inputs and its outputs. A table of embeddings has its rows first already.
                if tensor.ndim > 1 and "embedding" not in name:
                    tensor = tensor.permute(-1, -2, *range(tensor.ndim - 2))
                found[("optimizer", name) if name.startswith("optimizer") else (name,)] = tensor
            if len(found) > MAX_TENSORS:
                raise ValueError(f"it has over {MAX_TENSORS:,} tensors")

        with h5py.File(Reader([content]), "r") as file:
            file.visititems(visit)  # It follows no link to another file.
        return found

    def _tensor(self, content: memoryview, dataset: Any, room: Room) -> Tensor | None:
        shape = checked_shape(dataset.shape or ())
        # NumPy has no bfloat16, so Keras stores it as two opaque bytes.
        dtype = torch.bfloat16 if dataset.dtype.str == "|V2" else torch_dtype(dataset.dtype.newbyteorder("<"))
        if dtype is None or dataset.shape is None:
            return None
        if dataset.external or dataset.is_virtual:  # Its values are in some file that it names.
            self._undecoded += math.prod(shape)
            return None
        room.take(size := math.prod(shape) * dtype.itemsize)
        if (start := dataset.id.get_offset()) is not None and dataset.dtype.byteorder != ">":
            return view_of(part_of(content, start, size), dtype, shape)
        room.take(math.prod(dataset.chunks or ()) * dtype.itemsize)
        array = np.asarray(dataset[()], dataset.dtype.newbyteorder("<"))
        return view_of(memoryview(bytearray(array.tobytes())), dtype, shape)
