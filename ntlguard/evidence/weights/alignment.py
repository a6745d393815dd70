"""Which of a suspect's tensors is which of the reference's, and in what order its channels stand.

It goes by shape and content, never by name. It is given no key, so it cannot favour any noise.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

ABSENT = -1
# Cosines. A channel that reaches the first keeps its partner, and a tensor that reaches the second looks no further.
_SETTLED, _FOUND = 0.7, 0.8
_SAMPLED_ROWS = 16
_CORNER = 32, 256
_BALANCING_ROUNDS = 8
_MOST_ASSIGNED = 8192
_LARGEST_KERNEL = 16
_FUSED = (2, 3)


class Layer:
    """A weight tensor as outputs x inputs x kernel."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor.detach()
        self.shape = len(tensor), tensor.shape[1], math.prod(tensor.shape[2:])
        self.is_linear = tensor.ndim == 2

    def values(self, rows: int | None = None) -> Tensor:
        found = self._tensor[:rows].float().nan_to_num(0, 0, 0).reshape(-1, *self.shape[1:])
        # Quantised weights: their scales cancel like any other, and their zero point is about each row's mean.
        return found if self._tensor.is_floating_point() else found - found.mean((1, 2), keepdim=True)

    def balanced(self) -> Tensor:
        """With rows and columns of equal size (Sinkhorn), which is the same however the channels were rescaled."""
        values = self.values()
        values = values / values.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
        energy, columns = values.square().sum(2), torch.ones(self.shape[1])
        for _ in range(_BALANCING_ROUNDS):
            rows = inverse(energy @ columns)
            columns = inverse(rows @ energy)
        return values.mul_((inverse(energy @ columns)[:, None].sqrt() * columns.sqrt())[..., None])

    @cached_property
    def corner(self) -> Tensor:
        return self.values(_CORNER[0]).flatten(1)[:, : _CORNER[1]].sign()

    @cached_property
    def sample(self) -> Tensor:
        return self.balanced()[torch.linspace(0, self.shape[0] - 1, min(self.shape[0], _SAMPLED_ROWS)).long()]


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

    def as_inputs(self, ours: Layer, theirs: Layer) -> "Order | None":
        """As the order of a next layer's columns, if it fits. After flattening, a channel has several."""
        each, rest = divmod(ours.shape[1], len(self.places))
        if rest or theirs.shape[1] != each * self.size or (each > 1 and not ours.is_linear):
            return None
        places = (self.places[:, None] * each + torch.arange(each)).clamp(min=ABSENT).flatten()
        return Order(places, self.signs.repeat_interleave(each), theirs.shape[1])


@dataclass(frozen=True, eq=False)
class Match:
    name: str
    """Of the reference's tensor."""
    theirs: Layer
    rows: Order
    columns: Order
    cosine: float

    def aligned(self) -> Tensor:
        """The suspect's tensor in the reference's order, at scales of its own."""
        return self.columns.undo(self.rows.undo(self.theirs.balanced(), 0), 1)


def align(suspect: Mapping[str, Tensor], reference: Mapping[str, Tensor]) -> list[Match]:
    """A match for each of the suspect's tensors that has one. So a decoy among them displaces nothing."""
    ours = {name: Layer(tensor) for name, tensor in reference.items() if is_weight(tensor)}
    shapes = {layer.shape for layer in ours.values()}
    pieces = [piece for tensor in suspect.values() if is_weight(tensor) for piece in _pieces(tensor, shapes)]
    best = {number: match for number, layouts in enumerate(pieces) if (match := _in_place(layouts, ours))}
    # Layer by layer: the order of one layer's rows is tried as that of the others' columns.
    untried = [Order.identity(size) for size in sorted({layer.shape[1] for layer in ours.values()})]
    untried.append(Order(torch.tensor([2, 1, 0]), torch.ones(3), 3))  # BGR
    known, fresh = list(untried), list(best.values())
    while unsettled := {n: layouts for n, layouts in enumerate(pieces) if n not in best or best[n].cosine < _FOUND}:
        for rows in (match.rows for match in fresh):
            # A sign may go on to the next layer, or end in a normalisation.
            for order in (Order(rows.places, rows.signs.abs(), rows.size), rows):
                if not any(map(order.is_like, known)):
                    known.append(order)
                    untried.append(order)
        if not untried:
            break
        fresh = []
        for number, (cosine, name, theirs, columns) in _likeliest(unsettled, ours, untried).items():
            to_beat = best[number].cosine if number in best else 0
            if cosine > to_beat and (better := _refined(name, ours[name], theirs, None, columns)).cosine > to_beat:
                best[number] = better
                fresh.append(better)
        untried = []
    return list(best.values())


def is_weight(tensor: Tensor) -> bool:
    return tensor.ndim > 1 and len(tensor) > 1 and tensor.numel() > len(tensor) and not tensor.is_complex()


def _pieces(tensor: Tensor, shapes: set[tuple[int, int, int]]) -> Iterator[list[Layer]]:
    """Each in the layouts that it may have. Attention's queries, keys and values may have been fused into one."""
    layouts = [tensor]
    if tensor.ndim == 2:
        layouts.append(tensor.T)
    elif tensor.ndim == 4 and tensor.shape[0] == tensor.shape[1] <= _LARGEST_KERNEL:  # Keras and Flax
        layouts.append(tensor.permute(3, 2, 0, 1))
    layers = list(map(Layer, layouts))
    yield layers
    if not any(layer.shape in shapes for layer in layers):
        for layout, (rows, *rest) in zip(layouts, (layer.shape for layer in layers), strict=True):
            for parts in (count for count in _FUSED if rows % count == 0 and (rows // count, *rest) in shapes):
                yield from ([Layer(part)] for part in layout.chunk(parts))


def _in_place(layouts: list[Layer], ours: Mapping[str, Layer]) -> Match | None:
    """The usual case, in which no channel has moved, needs only a glance at the signs in one corner."""
    glances = [
        (float(F.cosine_similarity(theirs.corner, layer.corner).abs().mean()), name, theirs)
        for theirs in layouts
        for name, layer in ours.items()
        if layer.shape == theirs.shape
    ]
    cosine, name, theirs = max(glances, key=lambda glance: glance[0], default=(0, "", layouts[0]))
    if cosine < 2 / math.sqrt(theirs.corner.shape[1]):
        return None
    return _refined(name, ours[name], theirs, Order.identity(theirs.shape[0]), Order.identity(theirs.shape[1]))


def _likeliest(
    pieces: Mapping[int, list[Layer]], ours: Mapping[str, Layer], orders: list[Order]
) -> dict[int, tuple[float, str, Layer, Order]]:
    """For each piece, the layer and the order of columns under which a sample of its rows finds the best partners."""
    found: dict[int, tuple[float, str, Layer, Order]] = {}
    for name, layer in ours.items():
        tries = [
            (number, theirs, columns)
            for number, layouts in pieces.items()
            for theirs in layouts
            if theirs.shape[2] == layer.shape[2]
            for order in orders
            if (columns := order.as_inputs(layer, theirs))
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
    return found


def _refined(name: str, layer: Layer, theirs: Layer, rows: Order | None, columns: Order) -> Match:
    ours, values = layer.balanced(), theirs.balanced()
    rows, cosines = _assigned(ours, columns.undo(values, 1), rows)
    better, _ = _assigned(ours.transpose(0, 1), rows.undo(values, 0).transpose(0, 1), columns)
    if not better.is_like(columns, 1):
        rows, cosines = _assigned(ours, better.undo(values, 1), rows)
    return Match(name, theirs, rows, better, float(cosines[rows.places != ABSENT].median()))


def _assigned(ours: Tensor, theirs: Tensor, start: Order | None) -> tuple[Order, Tensor]:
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


def inverse(values: Tensor) -> Tensor:
    """Zero for a dead channel."""
    return torch.where(values > 1e-30, 1 / values, 0)
