"""`r` for the weights: how the suspect differs from the reference, slab by slab. No key comes in here."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.progress import progress
from ntlguard.evidence.reference import Reference
from ntlguard.evidence.weights.alignment import Match
from ntlguard.evidence.weights.layer import FEW_ROWS, SLAB, Layer, inverse
from ntlguard.evidence.weights.noise import against_the_signs, zero_sum
from ntlguard.evidence.weights.projected import within_their_span
from ntlguard.evidence.weights.shaping import Shaping
from ntlguard.formats.tensors import Tensors
from ntlguard.formats.threads import WORTH_THREADS, in_parallel, row_slices
from ntlguard.vault.keys.noise import Residual

# Fixed, and not the mark's own strength: that was found with the noise in place, so it depends on it.
_FLOOR = 0.01
_ROUNDING = 1e-5
_ROWS, _COLUMNS = (1, 2), (0, 2)
_SCALING_ROUNDS = 10
_TRAINED_ON, _PROJECTED, _DENSE = 0.05, 0.15, 0.9
_SAMPLED_WEIGHTS = 2**18
_WIDEST_WHITENED = 1024
_SHRINKAGE = 0.2
_POOLED, _EARNED = 64, 2
# Each thread holds about a dozen copies of its slice, so a large tensor is cut finer than into slabs.
_MOST_THREADS, _PER_SLAB = 4, 4


def residuals_of(
    matches: Sequence[Match], reference: Reference, merged: Tensors | None = None, *, first_slab: bool = False
) -> Iterator[Residual]:
    """`merged` is `r` for an adapter's factors. With `first_slab`, no more than that of any tensor is compared."""
    merged = merged or {}
    slabs = [
        (name, rows, partners)
        for name in dict.fromkeys(reference.about.marked)  # A name that counted twice would inflate z.
        # Content cannot tell the names of a tied tensor apart, so a match for one is a match for all.
        if (partners := [match for match in matches if match.name in reference.twins[name]]) or name in merged
        for rows in slices_of(reference.tensors[name])[: _PER_SLAB if first_slab else None]
    ]

    def residual(slab: tuple[str, slice, list[Match]]) -> list[Residual]:
        """All that matches one noise is summed, since the bound needs each sign to count once."""
        name, rows, partners = slab
        ours = Layer.of(reference.tensors[name]).values(rows)
        total = merged[name][rows].view(ours.shape) if name in merged else torch.zeros(())
        for match in partners:
            total = total + weighted_difference(match.aligned(rows, ours), ours, reference.shaping.get(name))
        return list(against_the_signs(reference, name, rows.start, total))

    is_large = reference.marked_weights >= WORTH_THREADS
    with progress("comparing", len(slabs), brief=True, shown=is_large) as advance:
        for found in in_parallel(residual, slabs, _MOST_THREADS if is_large else 1):
            advance(1)
            yield from found


def slices_of(tensor: Tensor) -> list[slice]:
    return row_slices(tensor.shape, SLAB if tensor.numel() <= SLAB else SLAB // _PER_SLAB)


def weighted_difference(theirs: Tensor, ours: Tensor, shaping: Shaping | None = None) -> Tensor:
    """What rescaling channels cannot explain, weighted by the inverse of how far each part has moved."""
    kept = _kept(theirs, ours)
    left, moved, unit = _unexplained(theirs, ours, kept)
    is_trained_on = bool(moved.median() > _TRAINED_ON)
    if not is_trained_on and not shaping:
        return left / moved**2
    if is_trained_on and (sizes := ours.abs()).min() < (cut := _pruned_up_to(sizes, left + unit, unit)):
        kept *= sizes > cut
        left, moved, _ = _unexplained(theirs, ours, kept)
    if shaping:
        along = shaping.along(left / moved)
        spread = _spread(along, moved)
        evened = shaping.along(_whitened(shaping.rows(along / spread, left))) if is_trained_on else along / spread
        weighted = shaping.rows(evened / spread, left) * kept / moved
    else:
        weighted = _whitened(zero_sum(left / moved)) * kept / moved
    may_be_projected = moved.median() > _PROJECTED and kept.mean() > _DENSE
    if may_be_projected and (inside := within_their_span(theirs, unit, _FLOOR)) is not None:
        weighted[: len(inside)] += inside
    return weighted


def difference(theirs: Tensor, ours: Tensor) -> Tensor:
    """What rescaling channels cannot explain, in each row's own units."""
    return _unexplained(theirs, ours, _kept(theirs, ours))[0]


def _kept(theirs: Tensor, ours: Tensor) -> Tensor:
    """A pruned weight has lost its noise, and a zero never had any."""
    return theirs.sign().mul_(ours.sign()).abs_()


def _spread(along: Tensor, moved: Tensor) -> Tensor:
    """How far the rows moved along each axis. Where they are few, neighbouring axes are pooled."""
    window = _POOLED // len(along) | 1
    squares = F.avg_pool1d(along.square().mean(0, keepdim=True), window, 1, window // 2, count_include_pad=False)
    return (squares + (_FLOOR / moved).square().mean()).sqrt()


def _unexplained(theirs: Tensor, ours: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What is left, its size in each row (floored), and the reference with rows of unit size."""
    ours = ours * inverse(_square(ours, _ROWS) / ours[0].numel()).sqrt() * kept
    in_rows, left = inverse(kept.sum(_ROWS, keepdim=True)), _rescaled(theirs * kept, ours, kept, by_column=True)
    if len(ours) < FEW_ROWS:  # A scale for each column of a head takes much of its noise, so it has to earn its place.
        plain = _rescaled(theirs * kept, ours, kept, by_column=False)
        left = plain if plain.square().sum() * (1 - 1 / len(ours)) <= _EARNED * left.square().sum() else left
    left.addcmul_(kept, left.sum(_ROWS, keepdim=True) * in_rows, value=-1)  # A quantised row's zero point.
    moved = _square(left, _ROWS) * in_rows
    left *= moved > _ROUNDING**2
    return left, (moved + _FLOOR**2).sqrt(), ours


def _rescaled(theirs: Tensor, ours: Tensor, kept: Tensor, *, by_column: bool) -> Tensor:
    """Their difference, less what a scale for each row explains, and one for each column. It overwrites `theirs`."""
    rows = _square(ours, _ROWS)
    steps = [(_ROWS, rows)]
    if by_column:
        columns = _square(ours, _COLUMNS)
        steps += [(_COLUMNS, columns), (_ROWS, rows)]
        # A column that is all but dead in the reference holds little but noise, which must not be scaled away with it.
        floored = columns.maximum(_FLOOR**2 * kept.sum(_COLUMNS, keepdim=True))
        theirs *= _scales(theirs.square().sum(2), rows.flatten(), floored.flatten())
    else:
        theirs *= (rows * inverse(_square(theirs, _ROWS))).sqrt()
    left = theirs.sub_(ours)
    for dims, square in steps:
        left.addcmul_(ours, (left * ours).sum(dims, keepdim=True) * inverse(square), value=-1)
    return left


def _pruned_up_to(sizes: Tensor, theirs: Tensor, ours: Tensor) -> float:
    """Training fills pruned weights in again. They are those, below some size, that follow zero better than ours."""
    step = sizes.numel() // _SAMPLED_WEIGHTS | 1
    sizes, order = sizes.flatten()[::step].sort()
    theirs, ours = theirs.flatten()[::step][order], ours.flatten()[::step][order]
    gains = (ours * (ours / 2 - theirs)).double().cumsum(0)
    return float(sizes[gains.argmax()]) if gains.max() > 0 else 0


def _scales(squares: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """One for each row times one for each column, so that the squares get these sums."""
    by_row = torch.ones(len(rows))
    for _ in range(_SCALING_ROUNDS):
        by_column = columns * inverse(by_row @ squares)
        by_row = rows * inverse(squares @ by_column)
    return (by_row.sqrt()[:, None] * by_column.sqrt())[..., None]


def _whitened(values: Tensor) -> Tensor:
    """Training moves a tensor along a few directions, and the noise lies in all alike. So mute the loud ones."""
    weighted = values
    for dim, length in enumerate(values.shape):
        if 1 < length <= _WIDEST_WHITENED:
            flat = values.movedim(dim, 0).flatten(1)
            spread = (flat @ flat.T).double()
            spread = spread * inverse(spread.diagonal().mean()) + (_SHRINKAGE + length / flat.shape[1]) * torch.eye(
                length
            )
            weighted = torch.tensordot(torch.linalg.inv(spread).float(), weighted, ([1], [dim])).movedim(0, dim)
    return weighted


def _square(values: Tensor, dims: tuple[int, int]) -> Tensor:
    return values.square().sum(dims, keepdim=True)
