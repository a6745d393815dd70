"""What torch.save wrote, read as data. Nothing that the pickle names is imported, built or called.

PyTorch's restricted loader refuses the arrays, dates and argument objects of ordinary checkpoints, and protocol 4.
Here every name stands for an inert record. So none of them can be saved again: a changed checkpoint keeps its pickle
byte for byte, and gets other values in its storages.
"""

import io
import math
import pickle
import struct
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ntlguard.core.limits import MAX_MODEL_BYTES

_STORAGES = {
    "Double": torch.float64, "Float": torch.float32, "Half": torch.float16, "BFloat16": torch.bfloat16,
    "Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8,
    "Bool": torch.bool, "ComplexFloat": torch.complex64, "ComplexDouble": torch.complex128, "Untyped": torch.uint8,
    "QInt8": torch.int8, "QUInt8": torch.uint8, "QInt32": torch.int32,
}  # fmt: skip
_DTYPES = {str(it): it for it in vars(torch).values() if isinstance(it, torch.dtype)}
_VIEWS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_qtensor")
_SYSTEM = ("builtins", "__builtin__", "commands", "importlib", "nt", "os", "posix", "runpy", "subprocess", "sys")
_CONTAINERS = (
    "set",
    "frozenset",
    "bytearray",
    "bytes",
    "complex",
    "slice",
    "range",
    "xrange",
    "getattr",
    "list",
    "dict",
)
_DATA_LIBRARIES = (
    "_codecs", "collections", "copy_reg", "copyreg", "datetime", "dateutil", "numpy", "pandas", "pytz", "time", "torch",
    "array", "_array", "functools", "_functools", "re",
)  # fmt: skip
_DEEPEST = 200
_ALIGNMENT, _LOCAL_HEADER = 64, 30


class HoldsCode(Exception):
    """Whoever loads the file in the usual way would run what this names."""


class _Inert(dict[Any, Any]):
    """Any object of the pickle, as its arguments, items and state."""

    named: ClassVar[tuple[str, str]]
    arguments: tuple[Any, ...]
    state: list[Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        made = super().__new__(cls)
        made.arguments, made.state = arguments, []
        return made

    def __init__(self, *arguments: Any) -> None:
        """This is reached where the pickle calls the name. Such a file would be no safer for having been marked."""
        module, name = self.named
        package = module.partition(".")[0]
        is_function = package not in _DATA_LIBRARIES and name.rpartition(".")[2].islower()
        if name not in _CONTAINERS if package in _SYSTEM else is_function:
            raise HoldsCode(f"{module}.{name}")
        if self.named == ("collections", "OrderedDict"):  # Python 2 gave it its items at once.
            self.update(*arguments)

    def __call__(self, *arguments: Any) -> "_Inert":
        owner, method = self.arguments if self.named[1] == "getattr" else (type(self), "__call__")
        if getattr(owner, "named", ("",))[0] != "zoneinfo":
            raise HoldsCode(".".join([*getattr(owner, "named", ()), str(method)]))
        return self

    def __setstate__(self, state: Any) -> None:
        self.state.append(state)

    def extend(self, items: Iterable[Any]) -> None:
        self.state.extend(items)

    append = add = __setstate__
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> type[_Inert]:
        return type("Inert", (_Inert,), {"named": (module, name)})

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] != "storage":  # The first format kept a module's source code here.
            return identity[1]
        self.dtypes[str(identity[2])] = _STORAGES[identity[1].named[1].removesuffix("Storage")]
        return str(identity[2])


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
        self._room = MAX_MODEL_BYTES
        self._is_zip = content.startswith(b"PK")
        whole = self._read_zip() if self._is_zip else self._read_legacy()
        self.tensors = dict(self._tensors_in(whole))
        """By the keys that lead to each. Those of quantised models are their integers."""

    def _read_zip(self) -> object:
        with zipfile.ZipFile(io.BytesIO(self._content)) as archive:
            names = {name.partition("/")[2]: name for name in archive.namelist()}
            if "constants.pkl" in names:
                raise HoldsCode("TorchScript")
            if "byteorder" in names and archive.read(names["byteorder"]) != b"little":
                raise ValueError("it was saved on a big-endian machine")
            reader = _Unpickler(io.BytesIO(archive.read(names["data.pkl"])))
            whole, self._dtypes = reader.load(), reader.dtypes
            self._storages = {key: bytearray(archive.read(names[f"data/{key}"])) for key in reader.dtypes}
        return whole

    def _read_legacy(self) -> object:
        """Three pickles about the format, the object, its storages' keys, and then each one's length and values."""
        file = io.BytesIO(self._content)
        if not isinstance(_Unpickler(file).load(), int):
            raise ValueError("it is a pickle that torch.save did not write")
        readers = [_Unpickler(file) for _ in range(4)]
        *_, whole, keys = (reader.load() for reader in readers)
        self._dtypes = readers[2].dtypes
        for key in keys:
            size = int.from_bytes(file.read(8), "little") * self._dtypes[key].itemsize
            self._offsets[key], self._storages[key] = file.tell(), bytearray(file.read(size))
        return whole

    def _tensors_in(self, whole: object) -> Iterator[tuple[Where, Tensor]]:
        waiting, seen = deque[tuple[Where, object]]([((), whole)]), set[int]()
        while waiting:
            where, value = waiting.popleft()
            if isinstance(value, _Inert) and (tensor := self._tensor(value, where)) is not None:
                yield where, tensor
            elif isinstance(value, dict | list | tuple) and id(value) not in seen and len(where) < _DEEPEST:
                seen.add(id(value))
                items = value.items() if isinstance(value, dict) else enumerate(value)
                waiting += [((*where, str(key) if isinstance(key, str | int) else "?"), it) for key, it in items]
                if isinstance(value, _Inert):
                    waiting.append(((*where, IN_OBJECT), value.state))

    def _tensor(self, call: _Inert, where: Where | None = None) -> Tensor | None:
        name, given = call.named[1] if call.named[0].startswith("torch") else "", call.arguments
        if name == "_rebuild_from_type_v2":  # A subclass of Tensor.
            return self._tensor(given[0](*given[2]), where)
        if name.startswith("_rebuild_parameter") or (name == "Parameter" and given):
            return self._tensor(given[0], where)
        if name == "_rebuild_sparse_tensor":
            return self._dense(given[0].arguments[0], given[1])
        if name not in _VIEWS:
            return None
        dtype = _DTYPES[".".join(given[6].named)] if name.endswith("v3") else self._dtypes[given[0]]
        view = _View(given[0], dtype, given[1], tuple(given[2]), tuple(given[3]))
        self._reserve(view.shape, dtype)
        if where is not None:
            self._views[where] = view
        return view.of(self._storages[view.storage])

    def _dense(self, layout: str, given: tuple[Any, ...]) -> Tensor:
        count = 2 if layout == "torch.sparse_coo" else 3  # Its indices and its values.
        parts: Any = [self._tensor(it) for it in given[:count]]
        shape = tuple(given[count].arguments[0])
        self._reserve(shape, parts[-1].dtype)
        if count == 2:
            return torch.sparse_coo_tensor(parts[0], parts[1], shape, check_invariants=True).to_dense()
        kind = {str(it): it for it in (torch.sparse_csr, torch.sparse_csc)}[layout]
        return torch.sparse_compressed_tensor(
            parts[0], parts[1], parts[2], shape, layout=kind, check_invariants=True
        ).to_dense()

    def _reserve(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        """A stride of 0 lets a few bytes stand for any number of values."""
        self._room -= abs(math.prod(map(int, shape))) * dtype.itemsize
        if self._room < 0:
            raise ValueError(f"its tensors hold over {MAX_MODEL_BYTES >> 30} GiB")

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
