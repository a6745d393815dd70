"""What torch.save wrote, read as data.

PyTorch's restricted loader refuses the arrays, dates and argument objects of ordinary checkpoints, and protocol 4.
Here every name stands for an inert record. So none of them can be saved again: a changed checkpoint keeps its pickle
byte for byte, and gets other values in its storages.
"""

import io
import math
import struct
import zipfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ntlguard.core.limits import MAX_MODEL_BYTES, MAX_PICKLE_OPCODES, MAX_TENSORS
from ntlguard.formats.unpickle import DICT, HoldsCode, Instance, Pickled, called, unpickle

_STORAGES = {
    "Double": torch.float64, "Float": torch.float32, "Half": torch.float16, "BFloat16": torch.bfloat16,
    "Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8,
    "Bool": torch.bool, "ComplexFloat": torch.complex64, "ComplexDouble": torch.complex128, "Untyped": torch.uint8,
    "QInt8": torch.int8, "QUInt8": torch.uint8, "QInt32": torch.int32,
}  # fmt: skip
_DTYPES = {
    str(dtype): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and not str(dtype).startswith("torch.q")  # A view of these crashes PyTorch.
}
_VIEWS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_qtensor")
_DEEPEST = 200
_MOST_DIMENSIONS, _MOST_WRAPPERS, _LONGEST_KEY = 32, 4, 100
_ALIGNMENT, _LOCAL_HEADER = 64, 30
# A small file may stand for this many bytes, and any file for this many times its size, as a sparse one does.
_ANY_FILE, _EXPANSION = 2**27, 100
# torch.save does not compress, so its opcodes are fewer than its bytes.
_SPARE_OPCODES = 50_000
_NAME_CHARACTERS = 2**25


@dataclass(frozen=True)
class _View:
    storage: str
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    def of(self, content: bytearray) -> Tensor:
        """PyTorch checks that it lies within the storage."""
        flat = torch.frombuffer(content, dtype=self.dtype) if len(content) else torch.empty(0, dtype=self.dtype)
        return flat.as_strided(self.shape, self.stride, self.offset)


Where = tuple[str, ...]
IN_OBJECT = "(an object)"
"""A step of a `Where` that leads into the attributes of something that is no mapping."""


class Checkpoint:
    """Raises HoldsCode, and for a damaged file anything."""

    def __init__(self, content: bytes) -> None:
        self._content, self._storages = content, dict[str, bytearray]()
        self._offsets: dict[str, int] = {}
        self._views: dict[Where, _View] = {}
        self._dtypes: dict[str, torch.dtype] = {}
        self._sparse: set[str] = set()
        self._room = min(MAX_MODEL_BYTES, _ANY_FILE + _EXPANSION * len(content))
        self._opcodes = min(MAX_PICKLE_OPCODES, _SPARE_OPCODES + len(content))
        self._is_zip = content.startswith(b"PK")
        self._pickled = self._read_zip() if self._is_zip else self._read_legacy()
        self.tensors = dict(self._tensors_in(self._pickled.value))
        """By the keys that lead to each. Those of quantised models are their integers."""

    def _read_zip(self) -> Pickled:
        with zipfile.ZipFile(io.BytesIO(self._content)) as archive:
            members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
            if "constants.pkl" in members:
                raise HoldsCode("TorchScript")
            if sum(member.file_size for member in archive.infolist()) > self._room:
                raise ValueError("it unpacks to far more than its size")
            if any(member.compress_type > zipfile.ZIP_DEFLATED for member in archive.infolist()):
                raise ValueError("it is compressed in a way that PyTorch does not read")

            def read(name: str) -> bytes:
                with archive.open(members[name]) as file:  # Without a size, a member that lies is unpacked whole.
                    return file.read(members[name].file_size + 1)

            if "byteorder" in members and read("byteorder") != b"little":
                raise ValueError("it was saved on a big-endian machine")
            pickled = unpickle(io.BytesIO(read("data.pkl")), self._opcodes, self._storage)
            self._storages = {key: bytearray(read(f"data/{key}")) for key in self._dtypes}
        return pickled

    def _read_legacy(self) -> Pickled:
        """Three pickles about the format, the object, its storages' keys, and then each one's length and values."""
        file = io.BytesIO(self._content)
        if not isinstance(unpickle(file, self._opcodes, self._storage).value, int):
            raise ValueError("it is a pickle that torch.save did not write")
        *_, pickled, keys = (unpickle(file, self._opcodes, self._storage) for _ in range(4))
        for key in map(_key, keys.value):
            size = int.from_bytes(file.read(8), "little") * self._dtypes[key].itemsize
            self._offsets[key], self._storages[key] = file.tell(), bytearray(file.read(size))
        return pickled

    def _storage(self, identity: Any) -> Any:
        if identity[0] != "storage":  # The first format kept a module's source code here.
            return identity[1]
        self._dtypes[_key(identity[2])] = _STORAGES[identity[1].name.removesuffix("Storage")]
        return _key(identity[2])

    def _tensors_in(self, whole: object) -> Iterator[tuple[Where, Tensor]]:
        waiting, seen = deque[tuple[Where, int, object]]([((), 0, whole)]), set[int]()
        characters, steps, tensors = 0, 0, 0
        while waiting:
            where, length, value = waiting.popleft()
            if isinstance(value, Instance) and (tensor := self._tensor(value, where)) is not None:
                if (tensors := tensors + 1) > MAX_TENSORS:
                    raise ValueError(f"it has over {MAX_TENSORS:,} tensors")
                yield where, tensor
            elif id(value) not in seen and len(where) < _DEEPEST:
                seen.add(id(value))
                for key, member in _members(value):
                    steps += 1
                    if isinstance(member, Instance | list | tuple):
                        characters += length + len(key) + 1
                        waiting.append(((*where, key), length + len(key) + 1, member))
                    if characters > _NAME_CHARACTERS or steps > 2 * self._opcodes:
                        raise ValueError("its objects are too many, or lie too deep")

    def _tensor(self, call: Instance, where: Where | None = None, wrappers: int = 0) -> Tensor | None:
        name, given = call.kind.name if call.kind.module.startswith("torch") else "", call.arguments
        if wrappers > _MOST_WRAPPERS:
            raise ValueError("a tensor is wrapped too often")
        if name == "_rebuild_from_type_v2":  # A subclass of Tensor.
            return self._tensor(called(given[0], given[2]), where, wrappers + 1)
        if name.startswith("_rebuild_parameter") or (name == "Parameter" and given):
            return self._tensor(given[0], where, wrappers + 1)
        if name == "_rebuild_sparse_tensor":
            return self._dense(given[0].arguments[0], given[1], wrappers + 1)
        if name not in _VIEWS:
            return None
        storage = _key(given[0])
        dtype = _DTYPES[f"{given[6].module}.{given[6].name}"] if name.endswith("v3") else self._dtypes[storage]
        view = _View(storage, dtype, _sizes(given[1:2])[0], _sizes(given[2]), _sizes(given[3]))
        self._reserve(view.shape, dtype)
        if where is None:
            self._sparse.add(storage)
        else:
            self._views[where] = view
        return view.of(self._storages[view.storage])

    def _dense(self, layout: Any, given: tuple[Any, ...], wrappers: int) -> Tensor:
        count = 2 if layout == "torch.sparse_coo" else 3  # Its indices and its values.
        parts: Any = [self._tensor(part, None, wrappers) for part in given[:count]]
        parts, shape = [part.contiguous() for part in parts], _sizes(given[count].arguments[0])
        self._reserve(shape, torch.float64)
        if count == 2:
            return torch.sparse_coo_tensor(parts[0], parts[1], shape, check_invariants=True).to_dense()
        kind = {str(known): known for known in (torch.sparse_csr, torch.sparse_csc)}[_key(layout)]
        return torch.sparse_compressed_tensor(
            parts[0], parts[1], parts[2], shape, layout=kind, check_invariants=True
        ).to_dense()

    def _reserve(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        """A stride of 0 lets a few bytes stand for any number of values."""
        self._room -= math.prod(filter(None, shape)) * dtype.itemsize
        if self._room < 0:
            raise ValueError(f"its tensors hold over {MAX_MODEL_BYTES >> 30} GiB, or far more than the file's size")

    def leftovers(self, changed: Iterable[Where]) -> Iterator[tuple[str, Tensor | bytes]]:
        """Every number that the file holds outside these tensors, with a name for where it lies."""
        views, names = defaultdict[str, list[_View]](list), {}
        for where in changed:
            views[self._views[where].storage].append(self._views[where])
        for where, view in self._views.items():
            names[view.storage] = ".".join(where), view.dtype
        for key, storage in self._storages.items():
            name, dtype = names.get(key, ("an object", self._dtypes[key]))
            rest = storage.copy() if views[key] else storage
            for view in views[key]:
                view.of(rest).zero_()
            if count := len(rest) // dtype.itemsize:
                yield name, torch.frombuffer(rest, dtype=dtype, count=count)
        yield from ((".".join(where), tensor) for where, tensor in self.tensors.items() if where not in self._views)
        for blob in self._pickled.blobs:  # Protocol 2 spells bytes as Latin-1.
            yield "an array or a string", blob.encode("latin-1", "ignore") if isinstance(blob, str) else bytes(blob)
        if self._pickled.floats:
            yield "a list of numbers", torch.frombuffer(self._pickled.floats, dtype=torch.float64)

    @property
    def undecoded_bytes(self) -> int:
        """How much of it is in arrays, lists and storages that `tensors` does not show."""
        shown = {view.storage for view in self._views.values()} | self._sparse
        unseen = sum(len(storage) for key, storage in self._storages.items() if key not in shown)
        return unseen + sum(map(len, self._pickled.blobs)) + 4 * len(self._pickled.floats)

    def can_change(self, where: Where) -> bool:
        return where in self._views and 0 not in self._views[where].stride

    def changed(self, changes: Mapping[Where, Tensor]) -> bytes:
        storages = {key: self._storages[key].copy() for key in {self._views[where].storage for where in changes}}
        for where, values in changes.items():
            self._views[where].of(storages[self._views[where].storage]).copy_(values)
        if self._is_zip:
            return self._zip_with(storages)
        content = bytearray(self._content)
        for key, stored in storages.items():
            content[self._offsets[key] : self._offsets[key] + len(stored)] = stored
        return bytes(content)

    def _zip_with(self, storages: Mapping[str, bytearray]) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(self._content)) as old, zipfile.ZipFile(content, "w") as new:
            for name in old.namelist():
                member, key = zipfile.ZipInfo(name), name.partition("/data/")[2]
                # PyTorch aligns each record, so that it can be mapped into memory.
                padding = -(content.tell() + _LOCAL_HEADER + len(name.encode()) + 4) % _ALIGNMENT
                member.extra = struct.pack("<2sH", b"FB", padding) + b"Z" * padding
                new.writestr(member, storages[key] if key in storages else old.read(name))
        return content.getvalue()


def _members(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, list | tuple):
        yield from ((str(number), member) for number, member in enumerate(value))
    elif isinstance(value, Instance):
        pairs: Iterable[Any] = zip(value.items[::2], value.items[1::2], strict=True)
        if value.kind.name == "OrderedDict" and value.arguments:  # Python 2 gave it its items at once.
            pairs = chain(value.arguments[0], pairs)
        for number, (key, member) in enumerate(pairs):
            is_plain = isinstance(key, str) or (isinstance(key, int) and key.bit_length() < 64)
            yield str(key) if is_plain else f"?{number}", member
        if value.kind is not DICT:
            yield IN_OBJECT, value.state


def _key(given: Any) -> str:
    if not isinstance(given, str | int) or len(key := str(given)) > _LONGEST_KEY:
        raise ValueError("a storage has no name")
    return key


def _sizes(given: Any) -> tuple[int, ...]:
    if len(given) > _MOST_DIMENSIONS or not all(isinstance(size, int) and 0 <= size < 2**48 for size in given):
        raise ValueError("a tensor has an impossible shape")
    return tuple(given)
