"""How much of the marked weights a test compared, and whether finding nothing there clears the suspect."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ntlguard.data.classes import listing
from ntlguard.evidence.reference import Reference
from ntlguard.evidence.weights.alignment import ABSENT, Match
from ntlguard.evidence.weights.layer import SLAB
from ntlguard.formats.packed import outline
from ntlguard.formats.tensors import TensorInfo
from ntlguard.formats.threads import row_slices

MOST_UNDECODED = 0.1
# Cosines: from the first a tensor counts as compared, and from the second it differs by no more than bfloat16 rounds.
_COMPARED, _SAME = 0.3, 1 - 1e-5
_FEWEST_VALUES = 1000
_SAMPLED_BYTES = 2**16
_SAME_NIBBLES, _COMMONEST_BYTE = 0.25, 0.2
# Two independent draws of one distribution come this close, by Cramér and von Mises, less than once in ten million.
_SAME_VALUES = 0.007
_FEWEST_DIFFERENT = 200
_MOST_SEARCHED, _LARGEST_SORTED = 4, 2**26
# In each row's own units, for an owner's noise and a customer's together.
_LOUDEST = 0.8


def coverage(matches: Sequence[Match], reference: Reference, most: float = math.inf) -> float:
    """The share of the marked weights that had a partner in the suspect, if `most` of each tensor were compared."""
    sizes = {name: min(most, reference.tensors[name].numel()) for name in reference.about.marked}
    compared = sum(size * _compared(name, matches, reference) for name, size in sizes.items())
    return compared / max(1, reference.marked_weights)


def is_unmarked(suspect: Mapping[str, Tensor], matches: Sequence[Match], reference: Reference) -> bool:
    """Whether it is the model from before marking. Every layer counts, since a sibling may differ in its head alone."""
    same = {twin for match in matches if match.cosine >= _SAME for twin in reference.twins[match.name]}
    infos = outline(suspect)

    def is_close(theirs: Tensor, ours: Tensor) -> bool:
        theirs = theirs.reshape(ours.shape)
        return all(theirs[rows].float().allclose(ours[rows].float(), 2**-7, 1e-6) for rows in row_slices(ours.shape))

    def is_there(ours: Tensor) -> bool:
        alike = (name for name, info in infos.items() if info.numel() == ours.numel() and not info.dtype.is_complex)
        return any(is_close(suspect[name], ours) for name in alike)

    layers = {name: ours for name, ours in reference.tensors.items() if ours.ndim > 1 and ours.is_floating_point()}
    return all(name in same or is_there(ours) for name, ours in layers.items())


def undecoded_warning(suspect: Mapping[str, Tensor], unread: int, matches: Sequence[Match]) -> str | None:
    """`unread` counts the values that its file holds outside these tensors."""
    infos, matched = outline(suspect), {match.theirs.source for match in matches if match.cosine >= _COMPARED}
    longest = max((max(info.shape) for info in infos.values() if not _is_flat(info)), default=0)
    rest = (name for name in infos if name not in matched)
    passed_over = {name: count for name in rest if (count := _undecoded(suspect, name, infos[name], longest))}
    read = sum(info.numel() for name, info in infos.items() if name not in passed_over)
    hidden = unread + sum(passed_over.values())
    if hidden < max(_FEWEST_VALUES, MOST_UNDECODED * (hidden + read)):
        return None
    places = listing(list(passed_over), 3, longest=60) if hidden > 2 * unread else "arrays outside its layers"
    return (
        f"{hidden / (hidden + read):.0%} of the suspect's weights are packed or flattened ({places}), and could not be "
        "decoded. Convert it to plain layers, and test that."
    )


def reordered_warning(
    suspect: Mapping[str, Tensor], matches: Sequence[Match], reference: Reference, unit: Callable[[str], Tensor]
) -> str | None:
    """`unit` gives a layer's noise at a strength of 1. It can only withhold a clearance, and never gives a proof."""
    theirs = {name: info.numel() for name, info in outline(suspect).items() if info.dtype.is_floating_point}
    sizes = {name: reference.tensors[name].numel() for name in reference.about.marked}
    missed = [name for name in sizes if sizes[name] in theirs.values() and not _compared(name, matches, reference)]
    missed = sorted((name for name in missed if sizes[name] <= _LARGEST_SORTED), key=sizes.__getitem__)
    spreads: dict[str, _Spread] = {}
    for name in missed[: _MOST_SEARCHED if missed and sizes[missed[:_MOST_SEARCHED][-1]] <= SLAB else 1]:
        others = [other for other, size in theirs.items() if size == sizes[name]]
        spreads |= {other: _Spread.of(_sorted(suspect[other])) for other in others if other not in spreads}
        ours, noise = reference.tensors[name].float(), unit(name)
        sizes_of_others = {_size(suspect[other]) / _size(ours) for other in others}
        for strength in {0.0, *(own for size in sizes_of_others for own in _strengths(ours, noise, size))}:
            version = _sorted(noise * strength + ours)
            if alike := [other for other in others if spreads[other].distance(version) < _SAME_VALUES]:
                return (
                    f"The suspect's tensor {alike[0][:80]} holds the values of your {name[:80]}, in an order that the "
                    "test could not undo. Convert it back to your model's layout, and test that."
                )
    return None


def _strengths(ours: Tensor, noise: Tensor, size: float) -> list[float]:
    """The strength, if any, at which our tensor grows to this many times its size. No order of values changes that."""
    loudness = _size(noise) / _size(ours)
    lean = float(torch.cosine_similarity(ours.flatten(), noise.flatten(), 0))
    if not loudness or not (square := lean**2 + size**2 - 1) > 0:
        return []
    return [round(root, 2) / loudness for root in (-lean - square**0.5, -lean + square**0.5) if 0 < root < _LOUDEST]


def _size(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor.float(), dtype=torch.float64)) or 1


def _compared(name: str, matches: Sequence[Match], reference: Reference) -> float:
    partners = (match for match in matches if match.name in reference.twins[name] and match.cosine >= _COMPARED)
    shares = (
        float((match.rows.places != ABSENT).double().mean() * (match.columns.places != ABSENT).double().mean())
        for match in partners
    )
    return max(shares, default=0)


def _is_flat(info: TensorInfo) -> bool:
    return sum(length != 1 for length in info.shape) < 2


def _undecoded(suspect: Mapping[str, Tensor], name: str, info: TensorInfo, longest: int) -> int:
    """How many weights it may stand for, if it is no plain layer, bias or table."""
    if info.numel() < _FEWEST_VALUES // 4:
        return 0
    is_flat = _is_flat(info) and info.numel() > max(longest, _FEWEST_VALUES)
    if info.dtype.is_floating_point or info.dtype == torch.bool:
        return info.numel() * is_flat
    tensor = suspect[name]
    is_packed = (tensor.dtype != torch.int8 or is_flat) and _has_two_values_a_byte(tensor)
    return 2 * tensor.nbytes if is_packed else tensor.numel() * (is_flat and tensor.itemsize == 1)


def _has_two_values_a_byte(tensor: Tensor) -> bool:
    """Weights of 8 bits have a bell in their high half and none in their low one. Packed ones have the same in both."""
    content = tensor.flatten()[:_SAMPLED_BYTES].contiguous().view(torch.uint8).long()
    high, low = (half.bincount(minlength=16) / len(content) for half in (content // 16, content % 16))
    return bool((high - low).abs().sum() < _SAME_NIBBLES and content.bincount().max() < _COMMONEST_BYTE * len(content))


def _sorted(tensor: Tensor) -> Tensor:
    values = tensor.flatten().float().nan_to_num(0, 0, 0).numpy()
    values = values[values != 0]
    values.sort()
    return torch.from_numpy(values)


class _Spread(NamedTuple):
    """A few thousand of a tensor's values, and the share of all that lies below each."""

    points: Tensor
    below: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "_Spread":
        """From sorted values. One with few different values has no points."""
        is_varied = int((values[1:] != values[:-1]).count_nonzero()) + 1 >= _FEWEST_DIFFERENT
        points = values[: len(values) * is_varied : len(values) // 4096 + 1].clone()
        return cls(points, _below(values, points))

    def distance(self, ours: Tensor) -> float:
        """Cramér and von Mises's statistic, against other sorted values."""
        if not len(ours) or not len(self.points):
            return math.inf
        return float((self.below - _below(ours, self.points)).square().mean()) * len(ours) / 2


def _below(values: Tensor, points: Tensor) -> Tensor:
    both = torch.searchsorted(values, points) + torch.searchsorted(values, points, right=True)
    return both.double() / (2 * len(values))
