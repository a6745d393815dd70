"""The test on tensors: whether the suspect differs from the reference in the direction of the key's noise."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ntlguard.evidence.base import SUSPICIOUS_P, EvidenceContext, Untestable
from ntlguard.evidence.correlation import NoiseEvidence
from ntlguard.evidence.reference import Reference
from ntlguard.evidence.weights.alignment import Layer, Match, align, inverse
from ntlguard.evidence.weights.coverage import coverage, is_unmarked, reordered_warning, undecoded_warning
from ntlguard.vault.keys.key import Key
from ntlguard.vault.keys.noise import Noise

# Fixed, and not the mark's own strength: that was found with the noise in place, so it depends on it.
_FLOOR = 0.01
_ROUNDING = 1e-5
_ROWS, _COLUMNS = (1, 2), (0, 2)
_SCALING_ROUNDS = 10
_TRAINED_ON = 0.05
_SAMPLED_WEIGHTS = 2**18
_SMALL_KERNEL = 9
_WIDEST_WHITENED = 1024
_SHRINKAGE = 0.2
# Noise that sums to zero over each kernel moves the logits about half as much, so it can be this much stronger.
_IN_KERNELS = 2


@dataclass(frozen=True, kw_only=True)
class WeightsEvidence(NoiseEvidence):
    coverage: float = 0
    is_unmarked: bool = False
    """Whether the suspect is the reference itself."""

    kind = "weights"
    owned_p = 1e-40
    found = "The suspect's weights carry this key's secret noise."
    not_found = "The suspect's weights show nothing of this key's noise."

    def result_fields(self) -> dict[str, Any]:
        return {"coverage": self.coverage, "matches_unmarked": self.is_unmarked}


def detect(case: EvidenceContext, tests: int) -> WeightsEvidence:
    tensors, found, references = case.suspect.tensors, [], case.references
    assert tensors is not None
    if all(tensor.ndim < 2 for tensor in tensors.values()):
        raise Untestable("The suspect's file holds no weights that can be read.")
    for reference in references:
        noise, matches = Noise.of(case.key, reference.salt), align(tensors, reference.tensors)
        parts = list(_residuals(matches, reference))
        evidence = WeightsEvidence.of(parts, noise).among(tests * len(references))
        evidence = replace(evidence, salt=reference.salt, coverage=coverage(matches, reference))
        if not evidence.proves:
            warnings = (
                undecoded_warning(tensors, case.suspect.undecoded, matches),
                reordered_warning(tensors, matches, reference, partial(unit_noise, reference, noise)),
            )
            is_same = evidence.p_value > SUSPICIOUS_P and is_unmarked(tensors, matches, reference)
            evidence = replace(evidence, warnings=tuple(filter(None, warnings)), is_unmarked=is_same)
        found.append(evidence)
        case.tracer.look(WeightsEvidence.kind, evidence.chances, parts, reference, noise)
    return max(found, key=_weight_of)


def _weight_of(evidence: WeightsEvidence) -> tuple[float, bool, bool, float, float]:
    """Among several releases, a sign of the noise counts first, then a doubt, and then the nearest relative."""
    stands_out = evidence.z if evidence.p_value <= SUSPICIOUS_P else 0
    return stands_out, bool(evidence.warnings), evidence.is_unmarked, evidence.coverage, evidence.z


def score_weights(suspect: Mapping[str, Tensor], reference: Reference, key: Key) -> WeightsEvidence:
    return WeightsEvidence.of(residuals(suspect, reference), Noise.of(key, reference.salt))


def residuals(suspect: Mapping[str, Tensor], reference: Reference) -> Iterator[tuple[str, Tensor]]:
    """`r`, tensor by tensor. No key comes in here."""
    return _residuals(align(suspect, reference.tensors), reference)


def _residuals(matches: Sequence[Match], reference: Reference) -> Iterator[tuple[str, Tensor]]:
    for name in dict.fromkeys(reference.about.marked):  # A name that counted twice would inflate z.
        # Content cannot tell the names of a tied tensor apart, so a match for one is a match for all.
        if partners := [match for match in matches if match.name in reference.twins[name]]:
            ours = Layer(reference.tensors[name]).values()
            yield name, torch.stack([_residual(match.aligned(), ours) for match in partners]).sum(0)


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


def unit_noise(reference: Reference, noise: Noise, name: str) -> Tensor:
    """What a strength of 1 adds to a tensor. A weight that is zero stays so, as in a pruned model."""
    stored = reference.tensors[name]
    rows, drawn = stored.flatten(1), noise.draw(WeightsEvidence.kind, name, *stored.shape)
    # In double precision, so that the order of the sum, which varies with the machine, does not show.
    scales = torch.linalg.vector_norm(rows, dim=1, keepdim=True, dtype=torch.float64) / math.sqrt(rows.shape[1])
    scales *= _IN_KERNELS if is_small_kernel(stored.shape) else 1
    return (zero_sum(drawn).flatten(1) * scales.float() * (rows != 0)).view(stored.shape)


def is_small_kernel(shape: Sequence[int]) -> bool:
    return 1 < math.prod(shape[2:]) <= _SMALL_KERNEL


def zero_sum(values: Tensor) -> Tensor:
    """Less each small kernel's mean. Neighbouring inputs are alike, so the mean is what moves the answers most."""
    return values - values.mean(tuple(range(2, values.ndim)), keepdim=True) if is_small_kernel(values.shape) else values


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
