"""`r` for the weights: how the suspect differs from the reference, slab by slab. No key comes in here."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ntlguard.core.progress import progress
from ntlguard.evidence.reference import Reference
from ntlguard.evidence.weights.alignment import Match
from ntlguard.evidence.weights.layer import SLAB, Layer, inverse
from ntlguard.evidence.weights.noise import zero_sum
from ntlguard.formats.threads import WORTH_THREADS, in_parallel, row_slices
from ntlguard.vault.keys.noise import Residual, Stretch

# Fixed, and not the mark's own strength: that was found with the noise in place, so it depends on it.
_FLOOR = 0.01
_ROUNDING = 1e-5
_ROWS, _COLUMNS = (1, 2), (0, 2)
_SCALING_ROUNDS = 10
_TRAINED_ON = 0.05
_SAMPLED_WEIGHTS = 2**18
_WIDEST_WHITENED = 1024
_SHRINKAGE = 0.2
# Each thread holds about a dozen copies of its slice, so a large tensor is cut finer than into slabs.
_MOST_THREADS, _PER_SLAB = 4, 4


def residuals_of(matches: Sequence[Match], reference: Reference, *, first_slab: bool = False) -> Iterator[Residual]:
    """With `first_slab`, no more than that of any tensor is compared."""
    slabs = [
        (name, rows, partners)
        for name in dict.fromkeys(reference.about.marked)  # A name that counted twice would inflate z.
        # Content cannot tell the names of a tied tensor apart, so a match for one is a match for all.
        if (partners := [match for match in matches if match.name in reference.twins[name]])
        for rows in _slices(reference.tensors[name])[: _PER_SLAB if first_slab else None]
    ]

    def residual(slab: tuple[str, slice, list[Match]]) -> Residual:
        name, rows, partners = slab
        ours, total = Layer.of(reference.tensors[name]).values(rows), torch.zeros(())
        for match in partners:
            total = total + _residual(match.aligned(rows, ours), ours)
        return Stretch(name, rows.start * ours[0].numel()) if rows.start else name, total

    is_large = reference.marked_weights >= WORTH_THREADS
    with progress("comparing", len(slabs), brief=True, shown=is_large) as advance:
        for found in in_parallel(residual, slabs, _MOST_THREADS if is_large else 1):
            advance(1)
            yield found


def _slices(tensor: Tensor) -> list[slice]:
    return row_slices(tensor.shape, SLAB if tensor.numel() <= SLAB else SLAB // _PER_SLAB)


def _residual(theirs: Tensor, ours: Tensor) -> Tensor:
    """What rescaling channels cannot explain, weighted by the inverse of how far each part has moved."""
    kept = ((theirs != 0) & (ours != 0)).float()  # A pruned weight has lost its noise, and a zero never had any.
    left, moved, unit = _unexplained(theirs, ours, kept)
    if moved.median() <= _TRAINED_ON:
        return left / moved**2
    if (sizes := ours.abs()).min() < (cut := _pruned_up_to(sizes, left + unit, unit)):
        kept *= sizes > cut
        left, moved, _ = _unexplained(theirs, ours, kept)
    return _whitened(zero_sum(left / moved)) * kept / moved


def _unexplained(theirs: Tensor, ours: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What is left, its size in each row (floored), and the reference with rows of unit size."""
    ours = ours * inverse(_square(ours, _ROWS) / ours[0].numel()).sqrt() * kept
    theirs = theirs * kept
    in_rows, in_columns = inverse(kept.sum(_ROWS, keepdim=True)), kept.sum(_COLUMNS, keepdim=True)
    rows, columns = _square(ours, _ROWS), _square(ours, _COLUMNS)
    # A column that is all but dead in the reference holds little but noise, which must not be scaled away with it.
    theirs *= _scales(theirs.square().sum(2), rows.flatten(), columns.maximum(_FLOOR**2 * in_columns).flatten())
    left = theirs.sub_(ours)
    for dims, square in ((_ROWS, rows), (_COLUMNS, columns), (_ROWS, rows)):
        left.addcmul_(ours, (left * ours).sum(dims, keepdim=True) * inverse(square), value=-1)
    left.addcmul_(kept, left.sum(_ROWS, keepdim=True) * in_rows, value=-1)  # A quantised row's zero point.
    moved = _square(left, _ROWS) * in_rows
    left *= moved > _ROUNDING**2
    return left, (moved + _FLOOR**2).sqrt(), ours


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
