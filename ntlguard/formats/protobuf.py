"""Protocol buffers, as ONNX and Core ML use them. Their library copies every byte, so large fields are cut out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from ntlguard.core.content import Piece, size_of
from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.formats.mapped import map_file

_VARINT, _BYTES, _FIXED = 0, 2, {1: 8, 5: 4}
_GLANCE = 100


class _Field(NamedTuple):
    number: int
    kind: int
    start: int
    value: int
    """Where its value starts, after its tag and any length."""
    end: int


def top_fields(path: Path) -> set[int]:
    """Return the numbers of a model's first fields. Both formats begin with their version, as field 1."""
    found: set[int] = set()
    if path.is_file() and read_start(path, 64, "model")[:1] == b"\x08":
        with suppress(ValueError, IndexError):
            found = {field.number for field in islice(_fields(map_file(path, 1)), _GLANCE) if field.kind == _BYTES}
    return found


def rewritten(message: memoryview, route: Sequence[int], change: Callable[[memoryview], Piece]) -> list[Piece]:
    """Return the message with `change` applied to each field that these numbers lead to."""
    pieces: list[Piece] = []
    place = 0
    for field in _fields(message):
        if (field.number, field.kind) == (route[0], _BYTES):
            value = message[field.value : field.end]
            inner = rewritten(value, route[1:], change) if route[1:] else [change(value)]
            pieces += [message[place : field.start], _varint(route[0] << 3 | _BYTES) + _varint(size_of(inner)), *inner]
            place = field.end
    return [*pieces, message[place:]]


def messages_in(message: Any, name: str) -> Iterator[Any]:
    """Every message of this type, wherever it lies, but for those inside another of them."""
    for field, value in message.ListFields():
        if field.message_type:
            members = [value] if hasattr(value, "DESCRIPTOR") else value.values() if hasattr(value, "values") else value
            for member in (member for member in members if hasattr(member, "DESCRIPTOR")):
                yield from [member] if member.DESCRIPTOR.name == name else messages_in(member, name)


def file_beside(graph: Path, name: str) -> Path:
    """The file of weights that a graph names. The Hub's cache links both into another folder, and no other may."""
    file = graph.parent / name
    is_relative = not PureWindowsPath(name).anchor and ".." not in PureWindowsPath(name).parts
    if not is_relative or not any(map(file.resolve().is_relative_to, (graph.parent.resolve(), graph.resolve().parent))):
        raise InputError(f"{graph}: it names weights outside its own folder ({name[:80]}).", "Put them beside it.")
    if not file.is_file():
        raise InputError(f"{graph}: its weights, {name[:80]}, are not beside it.", "Copy it with that .data file.")
    return file


def _fields(message: memoryview) -> Iterator[_Field]:
    place = 0
    while place < len(message):
        tag, value = _read_varint(message, place)
        if tag & 7 in _FIXED:
            end = value + _FIXED[tag & 7]
        elif tag & 7 == _VARINT:
            end = _read_varint(message, value)[1]
        else:
            size, value = _read_varint(message, value)
            end = value + size
        if end > len(message) or tag & 7 not in (_VARINT, _BYTES, *_FIXED) or tag < 8:
            raise ValueError("a field is cut short, or is none")
        yield _Field(tag >> 3, tag & 7, place, value, end)
        place = end


def _read_varint(message: memoryview, place: int) -> tuple[int, int]:
    number = 0
    for count in range(10):
        number |= (message[place + count] & 127) << 7 * count
        if message[place + count] < 128:
            return number, place + count + 1
    raise ValueError("a number has no end")


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
