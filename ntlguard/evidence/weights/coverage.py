"""How much of the marked weights a test compared, and whether finding nothing there clears the suspect."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from ntlguard.data.classes import listing
from ntlguard.evidence.reference import Reference
from ntlguard.evidence.weights.alignment import ABSENT, Match, is_weight

MOST_UNDECODED = 0.1
# Cosines: from the first a tensor counts as compared, and from the second it differs by no more than bfloat16 rounds.
_COMPARED, _SAME = 0.3, 1 - 1e-5
_FEWEST_VALUES = 1000
_SAMPLED_BYTES = 2**16
_SAME_NIBBLES, _COMMONEST_BYTE = 0.25, 0.2
# Two independent draws of one distribution come this close, by Cramér and von Mises, less than once in ten million.
_SAME_VALUES = 0.007
_FEWEST_DIFFERENT = 200
_MOST_SEARCHED = 4
_STRENGTHS = (0, 0.01, 0.02, 0.035, 0.05, 0.07, 0.1, 0.13, 0.16, 0.2)


def coverage(matches: Sequence[Match], reference: Reference) -> float:
    """The share of the marked weights that had a partner in the suspect."""
    sizes = {name: reference.tensors[name].numel() for name in reference.about.marked}
    return sum(size * _compared(name, matches, reference) for name, size in sizes.items()) / max(1, sum(sizes.values()))


def is_unmarked(suspect: Mapping[str, Tensor], matches: Sequence[Match], reference: Reference) -> bool:
    """Whether it is the model from before marking. Every layer counts, since a sibling may differ in its head alone."""
    same = {twin for match in matches if match.cosine >= _SAME for twin in reference.twins[match.name]}

    def is_there(ours: Tensor) -> bool:
        alike = (theirs for theirs in suspect.values() if theirs.numel() == ours.numel() and not theirs.is_complex())
        return any(torch.allclose(theirs.flatten().float(), ours.flatten().float(), 2**-7, 1e-6) for theirs in alike)

    layers = {name: ours for name, ours in reference.tensors.items() if ours.ndim > 1 and ours.is_floating_point()}
    return all(name in same or is_there(ours) for name, ours in layers.items())


def undecoded_warning(suspect: Mapping[str, Tensor], unread: int, matches: Sequence[Match]) -> str | None:
    """`unread` counts the values that its file holds outside these tensors."""
    longest = max((max(tensor.shape) for tensor in suspect.values() if tensor.squeeze().ndim > 1), default=0)
    matched = {match.theirs.shape for match in matches if match.cosine >= _COMPARED}
    passed_over = {name: count for name, tensor in suspect.items() if (count := _undecoded(tensor, longest, matched))}
    read = sum(tensor.numel() for name, tensor in suspect.items() if name not in passed_over)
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
    sizes = {tensor.numel() for tensor in suspect.values() if tensor.is_floating_point()}
    missed = [name for name in reference.about.marked if not _compared(name, matches, reference)]
    missed = [name for name in missed if reference.tensors[name].numel() in sizes]
    for name in sorted(missed, key=lambda name: reference.tensors[name].numel())[:_MOST_SEARCHED]:
        ours, noise = reference.tensors[name].float(), unit(name)
        versions = [_sorted(ours + strength * noise) for strength in _STRENGTHS]
        for other, tensor in suspect.items():
            if tensor.numel() != ours.numel() or not tensor.is_floating_point():
                continue
            theirs = _sorted(tensor)
            is_varied = len(theirs.unique_consecutive()) >= _FEWEST_DIFFERENT
            if is_varied and any(_distance(theirs, version) < _SAME_VALUES for version in versions):
                return (
                    f"The suspect's tensor {other[:80]} holds the values of your {name[:80]}, in an order that the "
                    "test could not undo. Convert it back to your model's layout, and test that."
                )
    return None


def _compared(name: str, matches: Sequence[Match], reference: Reference) -> float:
    partners = (match for match in matches if match.name in reference.twins[name] and match.cosine >= _COMPARED)
    shares = (
        float((match.rows.places != ABSENT).double().mean() * (match.columns.places != ABSENT).double().mean())
        for match in partners
    )
    return max(shares, default=0)


def _undecoded(tensor: Tensor, longest: int, matched: set[tuple[int, int, int]]) -> int:
    """How many weights it may stand for, if it is no plain layer, bias or table."""
    if tensor.numel() < _FEWEST_VALUES // 4:
        return 0
    is_flat = tensor.squeeze().ndim < 2 and tensor.numel() > max(longest, _FEWEST_VALUES)
    if tensor.is_floating_point() or tensor.dtype == torch.bool:
        return tensor.numel() * is_flat
    if is_weight(tensor) and (len(tensor), tensor.shape[1], tensor[0, 0].numel()) in matched:
        return 0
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


def _distance(theirs: Tensor, ours: Tensor) -> float:
    """Cramér and von Mises's statistic for two sorted samples, from at most a few thousand of its terms."""
    points = theirs[:: len(theirs) // 4096 + 1].contiguous()

    def below(values: Tensor) -> Tensor:
        both = torch.searchsorted(values, points) + torch.searchsorted(values, points, right=True)
        return both.double() / (2 * len(values))

    return float((below(theirs) - below(ours)).square().mean()) * len(ours) / 2 if len(ours) else torch.inf
