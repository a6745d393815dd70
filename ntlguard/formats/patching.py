"""A copy of a file in which some tensors have other values, and every other byte is as it was."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ntlguard.core.content import Piece
from ntlguard.formats.mapped import bytes_of, storage_order, view_of
from ntlguard.formats.spool import in_order

Change = tuple[Tensor, Tensor]
"""A view of the file's bytes, and its new values."""


class Edit(NamedTuple):
    start: int
    content: Piece


def edits_for(content: memoryview, changes: Iterable[Change]) -> list[Edit]:
    """In the file's order. Views that interleave, as the columns of one matrix do, become one edit."""
    distinct = {(view.data_ptr(), view.shape, view.stride()): (view, new) for view, new in changes if view.numel()}
    groups: list[tuple[int, int, list[Change]]] = []
    for view, values in sorted(distinct.values(), key=lambda change: change[0].data_ptr()):
        start, end = span_of(content, view)
        if groups and start < groups[-1][1]:
            first, last, earlier = groups.pop()
            groups.append((first, max(last, end), [*earlier, (view, values)]))
        else:
            groups.append((start, end, [(view, values)]))
    dense, edits = {}, []
    for start, end, ((view, values), *others) in groups:
        if not others and is_dense(view):
            dense[start] = values.to(view.dtype).reshape(view.shape).permute(storage_order(view))
            continue
        copy = memoryview(bytearray(content[start:end]))
        for part, new in ((view, values), *others):
            own = view_of(copy[span_of(content, part)[0] - start :], part.dtype)
            own.as_strided(part.shape, part.stride()).copy_(new)
        edits.append(Edit(start, copy))
    edits += (Edit(start, bytes_of(values)) for start, values in in_order(dense).items())
    return sorted(edits, key=lambda edit: edit.start)


def spliced(content: memoryview, edits: Sequence[Edit], start: int = 0, end: int | None = None) -> list[Piece]:
    """The bytes from `start` to `end`, with these edits, which lie in there."""
    pieces: list[Piece] = []
    for edit in sorted(edits, key=lambda edit: edit.start):
        pieces += [content[start : edit.start], edit.content]
        start = edit.start + len(edit.content)
    return [*pieces, content[start:end]]


def gaps(content: memoryview, views: Iterable[Tensor]) -> Iterator[memoryview]:
    """The stretches of the file that none of these tensors fills."""
    place = 0
    for start, end in sorted(span_of(content, view) for view in views if is_within(content, view) and is_dense(view)):
        yield content[place : max(place, start)]
        place = max(place, end)
    yield content[place:]


def offset_of(content: memoryview, part: memoryview) -> int:
    return _address(part) - _address(content)


def span_of(content: memoryview, view: Tensor) -> tuple[int, int]:
    start = view.data_ptr() - _address(content)
    last = sum((size - 1) * stride for size, stride in zip(view.shape, view.stride(), strict=True))
    return start, start + (last + 1) * view.itemsize


def is_within(content: memoryview, view: Tensor) -> bool:
    return bool(view.numel()) and 0 <= view.data_ptr() - _address(content) < len(content)


def is_dense(view: Tensor) -> bool:
    return view.permute(storage_order(view)).is_contiguous()


def _address(content: memoryview) -> int:
    return int(np.frombuffer(content, np.uint8).ctypes.data)
