"""The two-sided tests. A thief with the public base can turn some of the noise round, until the linear z is zero.

Each test takes the length of the noise within a subspace, which is found from `r` alone. The bands are r's own parts,
by its singular directions. The mixes pair each left direction with each right one, symmetrically. They hold the noise
under any gain for each direction, also where the thief's own noise hides which directions those were.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.evidence.squares import clearest_subset
from ntlguard.evidence.weights.noise import KIND
from ntlguard.vault.keys.noise import Noise, Residual, Stretch

BANDS = 8
# Rows squared times columns, over all the parts that are split: a few seconds' worth. The rest are one band each.
_MOST_WORK = 2**34
# Of the largest squared singular value. Below it, rounding would keep the directions from being orthogonal.
_FAINTEST = 1e-10


@dataclass(frozen=True)
class Split:
    """A part of `r`, turned so that it is wide, as the sum of its singular directions."""

    left: Tensor
    """Rows x directions, the faintest first."""
    sizes: Tensor
    right: Tensor
    """Directions x columns."""

    @classmethod
    def of(cls, wide: Tensor) -> "Split":
        squares, left = torch.linalg.eigh(wide @ wide.T)
        left = left[:, squares > _FAINTEST * squares[-1]]
        sizes = (right := left.T @ wide).norm(dim=1)
        return cls(left, sizes, right.div_(sizes[:, None]))


class Part(NamedTuple):
    place: Stretch
    values: Tensor
    split: Split | None


class Projection(NamedTuple):
    """Of the noise onto a subspace."""

    square: float
    dimensions: int
    values: Callable[[], Tensor]


class TwoSided(NamedTuple):
    z: float
    matched: Callable[[], list[Residual]]
    """The owner's noise as the suspect shows it. The thief did the same to a customer's, so this is its best `r`."""


def split_up(residuals: Iterable[Residual]) -> Iterator[Part]:
    """No entry of the noise may have more than one of the `residuals`. Those that are cheapest to split go first."""
    work = 0
    for place, values in sorted(residuals, key=lambda residual: min(residual[1].flatten(1).shape)):
        if (finite := values.flatten(1).nan_to_num(0, 0, 0)).any():
            work += min(finite.shape) * finite.numel()
            yield Part(Stretch.of(place), values, Split.of(_wide(finite)) if work <= _MOST_WORK else None)


def two_sided(parts: Iterable[Part], noise: Noise) -> TwoSided:
    """Return the clearer of the two tests."""
    tests: tuple[list[tuple[Residual, Projection]], ...] = [], []
    for place, values, split in parts:
        drawn = _wide(noise.stretch(KIND, *place, values.numel()).view(values.shape))
        for test, projection in zip(tests, _onto(split, drawn) if split else [_whole(values, drawn)], strict=False):
            test.append(((place, values), projection))
    return max(map(_clearest, tests), key=lambda found: found.z)


def _onto(split: Split, drawn: Tensor) -> Iterator[Projection]:
    """Onto the bands, and onto the mixes."""
    left, count, pairs = split.left, len(split.sizes), split.left.T @ (drawn @ split.right.T)
    right = split.right.float()
    bands = torch.eye(min(BANDS, count)).double()[torch.arange(count) * min(BANDS, count) // count]
    bands = F.normalize(bands * split.sizes[:, None], dim=0, eps=0)
    z = pairs.diagonal() @ bands
    yield Projection(float(z.square().sum()), len(z), lambda: (left * (bands @ z)).float() @ right)
    mixes = (pairs + pairs.T) / 2
    yield Projection(float(mixes.square().sum()), count * (count + 1) // 2, lambda: (left @ mixes).float() @ right)


def _whole(values: Tensor, drawn: Tensor) -> Projection:
    def unit() -> Tensor:
        return (wide := _wide(values).nan_to_num(0, 0, 0)) / wide.norm()

    z = float((unit() * drawn).sum())
    return Projection(z**2, 1, lambda: (z * unit()).float())


def _clearest(found: list[tuple[Residual, Projection]]) -> TwoSided:
    squares = torch.tensor([projection[:2] for _, projection in found], dtype=torch.float64).view(-1, 2)
    z, chosen = clearest_subset(*squares.T)

    def matched() -> list[Residual]:
        some = map(found.__getitem__, chosen)
        return [(place, own.values().T if _is_tall(part) else own.values()) for (place, part), own in some]

    return TwoSided(z, matched)


def _wide(values: Tensor) -> Tensor:
    return (values.flatten(1).T if _is_tall(values) else values.flatten(1)).double()


def _is_tall(values: Tensor) -> bool:
    return len(values) ** 2 > values.numel()
