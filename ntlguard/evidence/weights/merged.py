"""`r` for an adapter's factors, from a suspect that holds only their product. No key comes in here.

That is a model into which the adapter was merged, at any scale, or an adapter that was factored afresh.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ntlguard.evidence.reference import Reference
from ntlguard.evidence.weights.adapters import adapters_in
from ntlguard.evidence.weights.alignment import Match, align
from ntlguard.evidence.weights.layer import Layer, inverse
from ntlguard.evidence.weights.noise import row_sizes
from ntlguard.evidence.weights.residual import difference, slices_of, weighted_difference
from ntlguard.formats.tensors import Tensors

# So many values of a product recognise it, if they follow it by this many deviations.
_GLANCE, _FEWEST_ROWS, _FOLLOWS = 2**17, 64, 5
_FITTING_ROUNDS = 4


@dataclass(frozen=True)
class Merged:
    residuals: Tensors = field(default_factory=dict)
    matches: list[Match] = field(default_factory=list)
    """With the base's layers."""
    coverage: float = 0


class _Product(NamedTuple):
    left: Tensor
    right: Tensor
    left_sum: Tensor
    right_sum: Tensor
    """Views of the factors' `r`, which `add` adds to."""

    def transposed(self) -> "_Product":
        return _Product(self.right.T, self.left.T, self.right_sum.T, self.left_sum.T)

    def first(self, rows: int) -> Tensor:
        return self.left[:rows] @ self.right

    def add(self, theirs: Tensor, ours: Tensor, scale: float) -> None:
        """From the first rows of a layer that holds this multiple of the product."""
        residual = weighted_difference(theirs, ours).flatten(1) * scale * _units(ours)
        self.left_sum[: len(residual)] += residual @ self.right.T
        self.right_sum.add_(self.left[: len(residual)].T @ residual)


def merged_in(suspect: Mapping[str, Tensor], reference: Reference) -> Merged:
    if not (adapters := reference.about.adapters):
        return Merged()
    factors = {name: Layer.of(reference.tensors[name]).values().flatten(1) for pair in adapters for name in pair}
    sums = {name: torch.zeros_like(factor) for name, factor in factors.items()}
    products = [_Product(factors[left], factors[right], sums[left], sums[right]) for left, right in adapters]
    matches = align(suspect, reference.base, only=list(suspect))
    for match in matches:
        rows = slices_of(reference.base[match.name])[0]
        base = Layer.of(reference.base[match.name]).values(rows)
        _add_merged(match.aligned(rows, base), base, list(_fitting(products, reference.base[match.name])))
    refactored = _add_refactored(suspect, products)
    share = len({match.name for match in matches}) / max(1, len(reference.base))
    residuals = {name: total * row_sizes(factors[name]).float() for name, total in sums.items() if total.any()}
    return Merged(residuals, matches, max(share, refactored / len(products)))


def _fitting(products: list[_Product], layer: Tensor) -> Iterator[_Product]:
    turned = (way for product in products for way in (product, product.transposed()))
    return (way for way in turned if (len(way.left), way.right.shape[1]) == (len(layer), layer[0].numel()))


def _add_merged(theirs: Tensor, base: Tensor, products: list[_Product]) -> None:
    """Find the product that this layer has gained, if any, and its scale."""
    rows = _glanced(base[0].numel())
    gained, units = difference(theirs[:rows], base[:rows]).flatten(), _units(base[:rows])

    def follows(product: _Product) -> float:
        return abs(float(torch.cosine_similarity(gained, (product.first(rows) * units).flatten(), 0)))

    if (best := max(products, key=follows, default=None)) is None or follows(best) * len(gained) ** 0.5 < _FOLLOWS:
        return
    scale, step = 0.0, best.first(len(base)).view(base.shape)
    for _ in range(_FITTING_ROUNDS):
        along = (step.flatten(1) * _units(ours := base + scale * step)).flatten()
        scale += float(difference(theirs, ours).flatten() @ along * inverse(along @ along))
    best.add(theirs, base + scale * step, scale)


def _add_refactored(suspect: Mapping[str, Tensor], products: list[_Product]) -> int:
    """Return how many of the products the suspect's own adapters hold."""
    pairs = ((Layer.of(suspect[name]).values().flatten(1) for name in pair) for pair in adapters_in(suspect))
    theirs = {str(number): left[: _glanced(right.shape[1])] @ right for number, (left, right) in enumerate(pairs)}
    if not theirs:
        return 0
    ours = {str(number): product.first(_glanced(product.right.shape[1])) for number, product in enumerate(products)}
    matches = align(theirs, ours, only=list(theirs))
    for match in matches:
        own = ours[match.name][..., None]
        products[int(match.name)].add(match.aligned(slice(0, None), own), own, 1)
    return len({match.name for match in matches})


def _glanced(columns: int) -> int:
    return max(_FEWEST_ROWS, _GLANCE // columns)


def _units(layer: Tensor) -> Tensor:
    """What takes each row to a size of 1."""
    return inverse(row_sizes(layer)).float()
