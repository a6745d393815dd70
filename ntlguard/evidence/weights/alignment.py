"""Which of a suspect's tensors is which of the reference's, and in what order its channels stand.

It goes by shape and content, never by name. It is given no key, so it cannot favour any noise.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.progress import progress
from ntlguard.evidence.weights.branches import unfolded
from ntlguard.evidence.weights.catalogue import Catalogue
from ntlguard.evidence.weights.layer import FEW_ROWS, SLAB, Layer, balanced, inverse, is_weight, spread_rows, within_one
from ntlguard.evidence.weights.layouts import Layout, Shape, as_it_is, orientations
from ntlguard.evidence.weights.packing import regrouped
from ntlguard.formats.packed import outline
from ntlguard.formats.tensors import TensorInfo

ABSENT = -1
# Cosines. A channel that reaches the first keeps its partner, and a tensor that reaches the second looks no further.
_SETTLED, _FOUND = 0.7, 0.8
_WHOLE = 0.97
_SPREAD_ROWS = 256
_MOST_ASSIGNED = 8192
# A larger tensor is compared only with its channels in place, since a search holds several copies of it.
_MOST_SEARCHED = 2**26
_FEWEST_FLAT, _SMALLEST_LAYER = 1024, 128
_FUSED = (2, 3)


@dataclass(frozen=True, eq=False)
class Order:
    """For each of the reference's channels, its place among the suspect's `size` (or ABSENT), and its sign there."""

    places: Tensor
    signs: Tensor
    size: int

    @classmethod
    def identity(cls, size: int) -> "Order":
        return cls(torch.arange(size), torch.ones(size), size)

    def undo(self, values: Tensor, dim: int) -> Tensor:
        """The suspect's channels along `dim`, in the reference's order. Those that it lacks are zero."""
        if len(self.places) == self.size and self.is_like(Order.identity(self.size), 1):
            return values
        signs = (self.signs * (self.places != ABSENT)).view(-1, *[1] * (values.ndim - dim - 1))
        return values.index_select(dim, self.places.clamp(min=0)).mul_(signs)

    def is_like(self, other: "Order", share: float = 0.9) -> bool:
        if (len(self.places), self.size) != (len(other.places), other.size):
            return False
        return int(((self.places == other.places) & (self.signs == other.signs)).sum()) >= share * len(self.places)

    def as_inputs(self, ours: Layer, theirs: Layer, *, is_linear: bool) -> list["Order"]:
        """As the orders of a next layer's columns that fit. After flattening, a channel has several, first or last."""
        each, rest = divmod(ours.shape[1], len(self.places))
        if rest or theirs.shape[1] != each * self.size or (each > 1 and not is_linear):
            return []
        places, steps = self.places[:, None], torch.arange(each)
        ways = [places * each + steps, *[places + self.size * steps] * (each > 1)]
        signs = self.signs.repeat_interleave(each)
        return [Order(way.masked_fill(places == ABSENT, ABSENT).flatten(), signs, theirs.shape[1]) for way in ways]


@dataclass(frozen=True, eq=False)
class Match:
    name: str
    """Of the reference's tensor."""
    theirs: Layer
    rows: Order
    columns: Order
    cosine: float
    is_integer: bool = False

    def aligned(self, rows: slice, ours: Tensor) -> Tensor:
        """The suspect's partners of these rows, in the reference's order, at scales of their own."""
        if self.theirs.size <= SLAB and not self.is_integer and len(ours) >= FEW_ROWS:
            return self.columns.undo(self.rows.undo(self.theirs.balanced(), 0), 1)[rows]
        places = self.rows.places[rows]
        values = self.columns.undo(self.theirs.values(places.clamp(min=0)), 1)
        values = regrouped(values, ours) if self.is_integer else values
        values = balanced(values) if len(ours) >= FEW_ROWS else within_one(values)
        return values.mul_((values * ours).sum((1, 2), keepdim=True).sign() * (places != ABSENT)[:, None, None])


class _Piece(NamedTuple):
    """A tensor of the suspect's, or a part of one."""

    source: str
    load: Callable[[], Tensor]
    shape: Shape
    is_float: bool


def align(
    suspect: Mapping[str, Tensor], reference: Mapping[str, Tensor], only: Sequence[str] | None = None
) -> list[Match]:
    """A match for each of the suspect's tensors that has one. So a decoy among them displaces nothing.

    `only` names the tensors of a quick look, which does not search for channels that have moved.
    """
    catalogue, infos = Catalogue(reference), outline(suspect)
    names = infos if only is None else only
    pieces = [
        piece for name in names for piece in _pieces(name, partial(suspect.__getitem__, name), infos[name], catalogue)
    ]
    best: dict[int, list[Match]] = {}
    with progress("matching", len(pieces), brief=True, shown=catalogue.is_large) as advance:
        for number, piece in enumerate(pieces):
            if found := _in_place(piece, catalogue):
                best[number] = found
            advance(1)
    if only is None:
        _search(pieces, best, catalogue)
    return [replace(match, is_integer=not pieces[number].is_float) for number in best for match in best[number]]


def _search(pieces: Sequence[_Piece], best: dict[int, list[Match]], catalogue: Catalogue) -> None:
    """Go layer by layer: the order of one layer's rows is tried as that of the others' columns."""
    ours = catalogue.layers
    layers = {
        number: [Layer(piece.load, layout, piece.source) for layout in orientations(piece.shape, catalogue.kernels)]
        for number, piece in enumerate(pieces)
        if is_weight(TensorInfo(piece.shape, torch.float32)) and math.prod(piece.shape) <= _MOST_SEARCHED
    }
    untried = [Order.identity(size) for size in sorted({layer.shape[1] for layer in ours.values()})]
    untried.append(Order(torch.tensor([2, 1, 0]), torch.ones(3), 3))  # BGR
    known, fresh = list(untried), [matches[0] for matches in best.values()]
    while unsettled := {n: layouts for n, layouts in layers.items() if n not in best or best[n][0].cosine < _FOUND}:
        for rows in (match.rows for match in fresh):
            # A sign may go on to the next layer, or end in a normalisation.
            for order in (Order(rows.places, rows.signs.abs(), rows.size), rows):
                if not any(map(order.is_like, known)):
                    known.append(order)
                    untried.append(order)
        if not untried:
            break
        fresh = []
        for number, (cosine, name, theirs, columns) in _likeliest(unsettled, catalogue, untried).items():
            to_beat = best[number][0].cosine if number in best else 0
            if cosine > to_beat and (better := _refined(name, ours[name], theirs, None, columns)).cosine > to_beat:
                best[number] = [better]
                fresh.append(better)
        untried = []


def _pieces(name: str, load: Callable[[], Tensor], info: TensorInfo, catalogue: Catalogue) -> Iterator[_Piece]:
    """Attention's queries, keys and values may have been fused into one tensor, and experts or layers stacked."""
    may_be_flattened = info.numel() >= (_FEWEST_FLAT if info.numel() not in catalogue.sizes else _SMALLEST_LAYER)
    if info.dtype.is_complex or not (is_weight(info) or may_be_flattened):
        return
    is_float = info.dtype.is_floating_point
    yield _Piece(name, load, info.shape, is_float)
    layouts = orientations(info.shape, catalogue.kernels) if is_weight(info) else []
    if any(layout.shape in catalogue.shapes for layout in layouts):
        return
    for layout in layouts:
        rows, *rest = layout.shape
        for parts in (count for count in _FUSED if rows % count == 0 and (rows // count, *rest) in catalogue.shapes):
            shape = (rows // parts, *(info.shape[axis] for axis in layout.order[1:]))
            yield from (_Piece(name, partial(_part, load, layout, parts, one), shape, is_float) for one in range(parts))
    if info.ndim == 3 and {(*info.shape[1:], 1), (*info.shape[:0:-1], 1)} & catalogue.shapes:
        for one in range(info.shape[0]):
            yield _Piece(name, partial(_part, load, as_it_is(info.shape), info.shape[0], one), info.shape[1:], is_float)


def _part(load: Callable[[], Tensor], layout: Layout, parts: int, number: int) -> Tensor:
    return layout.view(load()).chunk(parts)[number].squeeze(0)


def _in_place(piece: _Piece, catalogue: Catalogue) -> list[Match]:
    """The usual case, in which no channel has moved. A kernel that was folded from several has a match for each."""
    if (glance := catalogue.glance(piece.load, piece.shape, piece.source, is_float=piece.is_float)) is None:
        return []
    match, theirs = _as_they_stand(glance.name, catalogue.layers[glance.name], glance.theirs), glance.theirs
    if match.cosine >= _WHOLE or theirs.size > SLAB or glance.name in catalogue.linear:
        return [match]
    branches = {name: catalogue.layers[name] for name in (glance.name, *glance.related)}
    apart = unfolded(theirs, branches, catalogue.centres_of(theirs))
    return [_as_they_stand(name, branches[name], layer) for name, layer in apart.items()] or [match]


def _as_they_stand(name: str, ours: Layer, theirs: Layer) -> Match:
    rows, columns = Order.identity(ours.shape[0]), Order.identity(ours.shape[1])
    if ours.size > SLAB:
        some = spread_rows(ours.shape[0], min(_SPREAD_ROWS, SLAB // (ours.size // ours.shape[0]) + 1))
        cosines = F.cosine_similarity(ours.balanced(some).flatten(1), theirs.balanced(some).flatten(1))
        cosine = float(cosines.abs().median())
        if cosine >= _FOUND or ours.size > _MOST_SEARCHED:
            return Match(name, theirs, rows, columns, cosine)
    return _refined(name, ours, theirs, rows, columns)


def _likeliest(
    pieces: Mapping[int, list[Layer]], catalogue: Catalogue, orders: list[Order]
) -> dict[int, tuple[float, str, Layer, Order]]:
    """For each piece, the layer and the order of columns under which a sample of its rows finds the best partners."""
    found: dict[int, tuple[float, str, Layer, Order]] = {}
    for name, layer in _with_progress(catalogue):
        tries = [
            (number, theirs, columns)
            for number, layouts in pieces.items()
            for theirs in layouts
            if theirs.shape[2] == layer.shape[2] and layer.size <= _MOST_SEARCHED
            for order in orders
            for columns in order.as_inputs(layer, theirs, is_linear=name in catalogue.linear)
        ]
        if not tries:
            continue
        rows = layer.balanced().flatten(1)
        by_chance = min(0.6, 0.1 + math.sqrt(2 * math.log(2 * len(rows)) / rows.shape[1]))
        for number, theirs, columns in tries:
            sample = F.normalize(columns.undo(theirs.sample, 1).flatten(1))
            cosine = float((sample @ rows.T).abs().amax(1).median())
            if cosine > (found[number][0] if number in found else 0) and cosine > by_chance:
                found[number] = cosine, name, theirs, columns
        del rows  # It may be large, and the next is made before it would be freed.
    return found


def _with_progress(catalogue: Catalogue) -> Iterator[tuple[str, Layer]]:
    with progress("searching", len(catalogue.layers), brief=True, shown=catalogue.is_large) as advance:
        for named in catalogue.layers.items():
            yield named
            advance(1)


def _refined(name: str, layer: Layer, theirs: Layer, rows: Order | None, columns: Order) -> Match:
    ours, values = layer.balanced(), theirs.balanced()
    rows, cosines = assigned(ours, columns.undo(values, 1), rows)
    better = columns
    if len(ours) >= FEW_ROWS or layer.shape[2] > 1:
        better, _ = assigned(ours.transpose(0, 1), rows.undo(values, 0).transpose(0, 1), columns)
    if not better.is_like(columns, 1):
        rows, cosines = assigned(ours, better.undo(values, 1), rows)
    return Match(name, theirs, rows, better, float(cosines[rows.places != ABSENT].median()))


def assigned(ours: Tensor, theirs: Tensor, start: Order | None) -> tuple[Order, Tensor]:
    """Pair the channels along dimension 0 for the largest cosines. Good pairs in `start` are kept."""
    places, cosines = torch.full((len(ours),), ABSENT), torch.zeros(len(ours))
    if start:
        paired = start.undo(theirs, 0)
        sizes = torch.linalg.vector_norm(ours, dim=(1, 2)) * torch.linalg.vector_norm(paired, dim=(1, 2))
        places, cosines = start.places.clone(), start.signs * (ours * paired).sum((1, 2)) * inverse(sizes)
    settled = cosines.abs() >= _SETTLED
    loose, free = (~settled).nonzero()[:, 0], torch.ones(len(theirs), dtype=torch.bool)
    free[places[settled]] = False
    others = free.nonzero()[:, 0]
    if len(loose) and len(others) and (start is None or len(loose) <= _MOST_ASSIGNED):
        from scipy.optimize import linear_sum_assignment

        table = F.normalize(ours[loose].flatten(1)) @ F.normalize(theirs[others].flatten(1)).T
        here, there = map(torch.from_numpy, linear_sum_assignment(table.abs().numpy(), maximize=True))
        places[loose], cosines[loose] = ABSENT, 0
        places[loose[here]], cosines[loose[here]] = others[there], table[here, there]
    return Order(places, torch.where(cosines < 0, -1.0, 1.0), len(theirs)), cosines.abs()
