"""The objects of a pickle, as inert records: what they hold, and the names that their tensors go by."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ntlguard.formats.mapped import checked_shape, view_of
from ntlguard.formats.unpickle import DICT, Instance

Where = tuple[str, ...]
IN_OBJECT, IN_CALL = "(an object)", "(a call)"
"""Steps of a `Where`, into the attributes of something that is no mapping, and into what it was built from."""
_ATTRIBUTES = (IN_OBJECT, "0")
_ARRAYS = {
    "f8": torch.float64, "f4": torch.float32, "f2": torch.float16, "i8": torch.int64, "i4": torch.int32,
    "i2": torch.int16, "i1": torch.int8, "u1": torch.uint8,
}  # fmt: skip
_MOST_PLAIN = 100_000


def members_of(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, list | tuple):
        yield from ((str(number), member) for number, member in enumerate(value))
    elif isinstance(value, Instance):
        pairs: Iterable[Any] = zip(value.items[::2], value.items[1::2], strict=True)
        if value.kind.name == "OrderedDict" and value.arguments:  # Python 2 gave it its items at once.
            pairs = chain(value.arguments[0], pairs)
        for number, (key, member) in enumerate(pairs):
            is_name = isinstance(key, str) or (isinstance(key, int) and key.bit_length() < 64)
            yield str(key) if is_name else f"?{number}", member
        if value.kind is not DICT:
            yield IN_OBJECT, value.state
            yield IN_CALL, value.arguments if value.kind.name != "OrderedDict" else ()


def as_in_state_dicts(tensors: Mapping[Where, Tensor], *, is_one_model: bool) -> dict[Where, Tensor]:
    """Give a pickled module's parameters and buffers the names that its state dict has, under the key of the module.

    If there are no layers but those inside other objects, as in a quantised module, all together are one model.
    """
    named = {where: _in_state_dict(where) for where in tensors}
    layers = [name for where, name in named.items() if tensors[where].ndim > 1]
    if is_one_model or (layers and not any(name and is_plain(name) for name in layers)):
        named = {where: (".".join(_without_objects(name)),) for where, name in named.items()}
    found: dict[Where, Tensor] = {}
    for where, tensor in tensors.items():
        found[(IN_OBJECT, *where) if named[where] in found else named[where]] = tensor
    return found


def is_plain(where: Where) -> bool:
    return IN_OBJECT not in where and IN_CALL not in where


def array_in(call: Instance) -> Tensor | None:
    """The values of one of NumPy's arrays of numbers. Each protocol pickles those in its own way."""
    match call.kind.module.partition(".")[0], call.kind.name, call.arguments, call.state:
        case "numpy", "_reconstruct", _, [(_, tuple() as shape, Instance() as kind, is_fortran, content)]:
            is_fortran = is_fortran is True
        case "numpy", "_frombuffer", (content, Instance() as kind, tuple() as shape, order, *_), _:
            is_fortran = order == "F"
        case _:
            return None
    match kind.arguments, kind.state, content.arguments[0] if isinstance(content, Instance) else content:
        case (str() as code, *_), [(_, "<" | "|", *_)], str() | bytes() | bytearray() as values if code in _ARRAYS:
            stored = memoryview(values.encode("latin-1") if isinstance(values, str) else values)
            array = view_of(stored, _ARRAYS[code], checked_shape(shape)[:: -1 if is_fortran else 1])
            return array.permute(list(range(array.ndim))[:: -1 if is_fortran else 1])
    return None


def attribute(value: object, *names: str) -> object:
    """Follow keys and attributes. None where one is missing."""
    for name in names:
        holders = [value, *value.state[:1]] if isinstance(value, Instance) else []
        value = next((member for holder in holders for key, member in members_of(holder) if key == name), None)
    return value


def as_plain(value: object) -> Any:
    """Settings, as Python's own dictionaries and lists."""
    steps = iter(range(_MOST_PLAIN))

    def plain(member: object) -> Any:
        if next(steps, None) is None:
            raise ValueError("its settings are too many")
        if isinstance(member, Instance):
            return {key: plain(inner) for key, inner in members_of(member) if is_plain((key,))}
        return list(map(plain, member)) if isinstance(member, list | tuple) else member

    return plain(value)


def _in_state_dict(where: Where) -> Where:
    if where[-4:-1] not in ((*_ATTRIBUTES, "_parameters"), (*_ATTRIBUTES, "_buffers")):
        return where
    names, above = [where[-1]], where[:-4]
    while above[-4:-1] == (*_ATTRIBUTES, "_modules"):
        names, above = [above[-1], *names], above[:-4]
    return *_without_objects(above), ".".join(names)


def _without_objects(where: Where) -> list[str]:
    """The step into an object is followed by the number of its state, which is no name either."""
    pairs = zip(("", *where), where, strict=False)
    return [step for before, step in pairs if is_plain((step,)) and (before, step) != _ATTRIBUTES]
