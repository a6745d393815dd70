"""Walk a FlatBuffer, as TFLite and ONNX Runtime's own format are. Its readers check no count and no offset."""

from collections.abc import Iterator
from typing import Any

from ntlguard.formats.mapped import checked_shape

_MOST_STEPS = 2 * 10**6
_LONGEST_NAME = 1000


class Tables:
    """A table can be listed any number of times, so each step counts against the file's size."""

    def __init__(self, size: int) -> None:
        self._left = min(_MOST_STEPS, size // 2)

    def each(self, table: Any, field: str) -> Iterator[Any]:
        count = getattr(table, f"{field}Length")()
        self._left -= count
        if self._left < 0:
            raise ValueError("it lists more parts than it can hold")
        return map(getattr(table, field), range(count))

    def shape(self, table: Any, field: str) -> tuple[int, ...]:
        return checked_shape(list(self.each(table, field)))


def text_of(name: bytes | None) -> str:
    return (name or b"")[:_LONGEST_NAME].decode(errors="replace")


def vector_of(table: Any, field: str) -> memoryview:
    """The bytes of a vector of numbers, where they lie in the file."""
    if not getattr(table, f"{field}Length")():
        return memoryview(b"")
    return memoryview(getattr(table, f"{field}AsNumpy")()).cast("B")
