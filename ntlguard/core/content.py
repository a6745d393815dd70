"""The bytes of a file that may be too large for memory. It is given in pieces, most of which are mapped from disk."""

import io
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

Piece = bytes | memoryview
FileContent = bytes | Sequence[Piece]
_LONGEST_LINE = 2**16


def pieces_of(content: bytes | Iterable[Piece]) -> Iterable[Piece]:
    return [content] if isinstance(content, bytes) else content


def size_of(content: FileContent) -> int:
    return sum(map(len, pieces_of(content)))


class Reader(io.RawIOBase):
    """The content as a file. Unlike `io.BytesIO`, it copies only what is read."""

    def __init__(self, content: FileContent) -> None:
        self._pieces, self._place = list(pieces_of(content)), 0
        self._starts = [0, *accumulate(map(len, self._pieces))]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (place := offset + (0, self._place, self._starts[-1])[whence]) < 0:
            raise OSError("a place before the start of the file")
        self._place = place
        return place

    def read(self, size: int | None = -1) -> bytes:
        end, found = self._starts[-1] if size is None or size < 0 else min(self._starts[-1], self._place + size), []
        while self._place < end:
            number = bisect_right(self._starts, self._place) - 1
            found.append(self._pieces[number][self._place - self._starts[number] : end - self._starts[number]])
            self._place += len(found[-1])
        return b"".join(found)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        found = self.read(len(target))
        target[: len(found)] = found
        return len(found)

    def readline(self, size: int | None = -1) -> bytes:
        return super().readline(_LONGEST_LINE if size is None or size < 0 else size)
