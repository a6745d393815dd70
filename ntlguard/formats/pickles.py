"""What torch.save or torch.jit.save wrote, read as data.

PyTorch's restricted loader refuses the arrays, dates and argument objects of ordinary checkpoints, and protocol 4.
Here every name stands for an inert record. So none of them can be saved again: a changed checkpoint keeps its pickle
byte for byte, and gets other values in its storages.
"""

import io
import math
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from ntlguard.core.content import Reader
from ntlguard.core.limits import MAX_PICKLE_OPCODES, MAX_TENSORS
from ntlguard.formats.mapped import checked_shape, part_of, view_of
from ntlguard.formats.patching import edits_for, gaps, is_dense, is_within, spliced
from ntlguard.formats.pickled_objects import Where, array_in, as_in_state_dicts, members_of
from ntlguard.formats.refusals import Room
from ntlguard.formats.threads import in_parallel
from ntlguard.formats.unpickle import Instance, Pickled, called, unpickle
from ntlguard.formats.zips import Zip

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
_MOST_WRAPPERS, _LONGEST_KEY = 4, 100
_RECORD = re.compile(r"^[^/]*/(data|constants)/")
# torch.save does not compress, so its opcodes are fewer than its bytes.
_SPARE_OPCODES = 50_000
_NAME_CHARACTERS = 2**25


class Checkpoint:
    """For a damaged file, this raises anything."""

    def __init__(self, content: memoryview) -> None:
        self.content = content
        self.archive: Zip | None = None
        self._storages: dict[str, memoryview] = {}
        self._dtypes: dict[str, torch.dtype] = {}
        self._shown: set[str] = set()
        self._room, self._in_arrays, self._folder = Room(len(content)), 0, ""
        self._opcodes = min(MAX_PICKLE_OPCODES, _SPARE_OPCODES + len(content))
        self._pickles = self._read_zip() if bytes(content[:2]) == b"PK" else self._read_legacy()
        self.value = self._pickles[0].value
        self.code = next(filter(None, (pickled.code for pickled in self._pickles)), None)
        self.is_script = len(self._pickles) > 1
        found = dict(self._tensors_in(self.value))
        for constants in self._pickles[1:]:  # Freezing a script moves its weights there.
            found |= {("constants", *where): tensor for where, tensor in self._tensors_in(constants.value)}
        self.tensors = as_in_state_dicts(found, is_one_model=self.is_script)
        """By the keys that lead to each. Those of quantised models are their integers."""

    def _read_zip(self) -> list[Pickled]:
        self.archive = archive = Zip(self.content, _RECORD.search)
        self.content, members, pickles = archive.content, {name.partition("/")[2]: name for name in archive.names}, []
        if "byteorder" in members and bytes(archive.read(members["byteorder"])) != b"little":
            raise ValueError("it was saved on a big-endian machine")
        for self._folder in ("data", *["constants"] * ("constants.pkl" in members)):
            pickled = io.BytesIO(archive.read(members[f"{self._folder}.pkl"]))
            pickles.append(unpickle(pickled, self._opcodes, self._storage))
        read = in_parallel(
            lambda key: archive.read(members[key]), self._dtypes, None if len(self.content) > 2**26 else 1
        )
        self._storages = dict(zip(self._dtypes, list(read), strict=True))
        return pickles

    def _read_legacy(self) -> list[Pickled]:
        """Three pickles about the format, the object, its storages' keys, and then each one's length and values."""
        file = Reader([self.content])
        if not isinstance((first := unpickle(file, self._opcodes, self._storage)).value, int):
            return [first]  # Python's own pickle wrote it, and it may hold NumPy's arrays.
        *_, pickled, keys = (unpickle(file, self._opcodes, self._storage) for _ in range(4))
        for key in (f"/{_key(key)}" for key in keys.value):
            size = int.from_bytes(file.read(8), "little") * self._dtypes[key].itemsize
            self._storages[key] = part_of(self.content, file.tell(), size)
            file.seek(size, io.SEEK_CUR)
        return [pickled]

    def _storage(self, identity: Any) -> Any:
        if identity[0] != "storage":  # The first format kept a module's source code here.
            return identity[1]
        key = f"{self._folder}/{_key(identity[2])}"
        self._dtypes[key] = _STORAGES[identity[1].name.removesuffix("Storage")]
        return key

    def _tensors_in(self, whole: object) -> Iterator[tuple[Where, Tensor]]:
        waiting, seen = deque[tuple[Where, int, object]]([((), 0, whole)]), set[int]()
        characters, steps, tensors = 0, 0, 0
        while waiting:
            where, length, value = waiting.popleft()
            if isinstance(value, Instance) and (tensor := self._tensor(value)) is not None:
                if (tensors := tensors + 1) > MAX_TENSORS:
                    raise ValueError(f"it has over {MAX_TENSORS:,} tensors")
                yield where, tensor
            elif id(value) not in seen and len(where) < _DEEPEST:
                seen.add(id(value))
                for key, member in members_of(value):
                    steps += 1
                    if isinstance(member, Instance | list | tuple):
                        characters += length + len(key) + 1
                        waiting.append(((*where, key), length + len(key) + 1, member))
                    if characters > _NAME_CHARACTERS or steps > 2 * self._opcodes:
                        raise ValueError("its objects are too many, or lie too deep")

    def _tensor(self, call: Instance, wrappers: int = 0) -> Tensor | None:
        if (array := array_in(call)) is not None:
            self._room.take(array.nbytes)
            self._in_arrays += array.nbytes
            return array
        name, given = call.kind.name if call.kind.module.startswith("torch") else "", call.arguments
        if wrappers > _MOST_WRAPPERS:
            raise ValueError("a tensor is wrapped too often")
        if name == "_rebuild_from_type_v2":  # A subclass of Tensor.
            return self._tensor(called([], given[0], given[2]), wrappers + 1)
        if name.startswith("_rebuild_parameter") or (name == "Parameter" and given):
            return self._tensor(given[0], wrappers + 1)
        if name == "_rebuild_sparse_tensor":
            return self._dense(given[0].arguments[0], given[1], wrappers + 1)
        if name not in _VIEWS:
            return None
        storage, shape = _key(given[0]), checked_shape(given[2])
        dtype = _DTYPES[f"{given[6].module}.{given[6].name}"] if name.endswith("v3") else self._dtypes[storage]
        self._reserve(shape, dtype)
        self._shown.add(storage)
        # PyTorch checks that the view lies within the storage.
        strides, (offset,) = [checked_shape([step])[0] for step in given[3][: len(shape)]], checked_shape(given[1:2])
        return view_of(self._storages[storage], dtype).as_strided(shape, strides, offset)

    def _dense(self, layout: Any, given: tuple[Any, ...], wrappers: int) -> Tensor:
        count = 2 if layout == "torch.sparse_coo" else 3  # Its indices and its values.
        parts: Any = [self._tensor(part, wrappers) for part in given[:count]]
        parts, shape = [part.contiguous() for part in parts], checked_shape(given[count].arguments[0])
        self._reserve(shape, torch.float64)
        if count == 2:
            return torch.sparse_coo_tensor(parts[0], parts[1], shape, check_invariants=True).to_dense()
        kind = {str(known): known for known in (torch.sparse_csr, torch.sparse_csc)}[_key(layout)]
        return torch.sparse_compressed_tensor(
            parts[0], parts[1], parts[2], shape, layout=kind, check_invariants=True
        ).to_dense()

    def _reserve(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        """A stride of 0 lets a few bytes stand for any number of values."""
        self._room.take(math.prod(filter(None, shape)) * dtype.itemsize)

    def leftovers(self, changed: Iterable[Where]) -> Iterator[tuple[str, Tensor | bytes]]:
        """Every number that the file holds outside these tensors, with a name for where it lies."""
        settled = set(changed)
        held = defaultdict[int, list[Where]](list)
        for where, tensor in self.tensors.items():
            if is_within(self.content, tensor):
                held[tensor.untyped_storage().data_ptr()].append(where)
            else:
                yield ".".join(where), tensor
        for key, storage in self._storages.items():
            places = held[view_of(storage, torch.uint8).data_ptr()]
            views = [self.tensors[where] for where in places if where in settled]
            name = ".".join(places[-1]) if places else "an object"
            dtype = self.tensors[places[-1]].dtype if places else self._dtypes[key]
            if not all(map(is_dense, views)):
                zeros = ((view, torch.zeros_like(view)) for view in views)
                storage, views = memoryview(b"".join(spliced(storage, edits_for(storage, zeros)))), []
            yield from ((name, view_of(gap, dtype)) for gap in gaps(storage, views) if len(gap) >= dtype.itemsize)
        for pickled in self._pickles:
            for blob in pickled.blobs:  # Protocol 2 spells bytes as Latin-1.
                yield "an array or a string", blob.encode("latin-1", "ignore") if isinstance(blob, str) else bytes(blob)
            if pickled.floats:
                yield "a list of numbers", torch.frombuffer(pickled.floats, dtype=torch.float64)

    @property
    def undecoded_bytes(self) -> int:
        """How much of it is in arrays, lists and storages that `tensors` does not show."""
        unseen = sum(len(storage) for key, storage in self._storages.items() if key not in self._shown)
        inline = sum(sum(map(len, pickled.blobs)) + 4 * len(pickled.floats) for pickled in self._pickles)
        return unseen + max(0, inline - self._in_arrays)


def _key(given: Any) -> str:
    if not isinstance(given, str | int) or len(key := str(given)) > _LONGEST_KEY:
        raise ValueError("a storage has no name")
    return key
