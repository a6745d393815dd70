"""Which of a checkpoint's tensors are the model. Beside it may lie an averaged copy, a teacher or an optimiser."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.errors import InputError
from ntlguard.core.progress import note
from ntlguard.data.classes import listing
from ntlguard.formats.pickled_objects import Where, is_plain
from ntlguard.formats.refusals import SAVE_ALONE, NoWeightsError
from ntlguard.formats.tensors import sample_of

_USUAL = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "weights", "module")
_SECOND = re.compile(r"(?:^|[._])(?:ema|swa|averaged?|shadow|teacher)(?:$|[._])", re.IGNORECASE)
_OPTIMISER = re.compile(r"optim|(?:^|\.)state\.\d+$", re.IGNORECASE)
# Some networks have a layer named `ema`. A second copy has most of the first one's shapes.
_SAME_SHAPES = 0.8
# The correlation from which a tensor holds another's weights. A small one needs more, to be clear of chance.
_RELATED, _SAME_WEIGHTS, _DEVIATIONS = 0.2, 0.9, 6
_COMPARED = 4096


def choose_weights(tensors: Mapping[Where, Tensor], wanted: str | None, path: Path) -> list[Where]:
    """Those of one set. `wanted` is `--weights`. Where another set could be meant, a note says so."""
    sets = _sets(tensors)
    if not sets:
        raise NoWeightsError(f"{path}: this pickle holds no weights.", SAVE_ALONE)
    sizes = {name: sum(tensors[where].numel() for where in found) for name, found in sets.items()}

    def rank(name: str) -> tuple[bool, bool, int, int]:
        steps = [_USUAL.index(step) if step in _USUAL else len(_USUAL) for step in name.split(".")]
        return bool(_SECOND.search(name)), 100 * sizes[name] < max(sizes.values()), max(steps), -sizes[name]

    chosen = min(sets, key=rank)
    others = [name for name in sets if name != chosen and 10 * sizes[name] >= sizes[chosen]]
    if wanted is None:
        if others:
            note(
                f"{path} holds {len(others) + 1} sets of weights. Taking {_called(chosen)}, and not "
                f"{listing(list(map(_called, others)))}. For that, add --weights {others[0] or '.'}."
            )
        return sets[chosen]
    asked = wanted.strip(".")
    if named := [name for name in sets if name == asked] or [name for name in sets if name.endswith(f".{asked}")]:
        return sets[named[0]]
    if within := [where for where in sets[chosen] if where[-1].startswith(f"{asked}.")]:
        return within
    raise InputError(
        f"--weights {wanted}: {path} has no such set of weights.",
        f"Give one of: {listing([name or '.' for name in (chosen, *others)], 10)}.",
    )


def in_optimiser(where: Where) -> bool:
    return bool(_OPTIMISER.search(".".join(where[:-1])))


def _called(name: str) -> str:
    return f"'{name}'" if name else "those at its top"


def _sets(tensors: Mapping[Where, Tensor]) -> dict[str, list[Where]]:
    mappings: dict[Where, list[Where]] = {}
    for where in tensors:
        if where and is_plain(where) and not in_optimiser(where):
            mappings.setdefault(where[:-1], []).append(where)
    sets = {}
    for above, found in mappings.items():
        by_prefix: dict[str, list[Where]] = {}
        for where in found:
            second = _SECOND.search(where[-1])
            end = where[-1].find(".", second.end() - 1) if second else -1
            by_prefix.setdefault(where[-1][: max(end, 0)], []).append(where)
        shapes = {
            prefix: Counter(tensors[where].shape for where in group if tensors[where].ndim > 1)
            for prefix, group in by_prefix.items()
        }
        first = shapes.get("", Counter())
        seconds = [
            prefix
            for prefix in by_prefix
            if prefix and (shapes[prefix] & first).total() >= _SAME_SHAPES * first.total() > 0
        ]
        apart = {where for prefix in seconds for where in by_prefix[prefix]}
        if any(shapes.values()):
            sets[".".join(above)] = [where for where in found if where not in apart]
            sets |= {".".join([*above, prefix]): by_prefix[prefix] for prefix in seconds}
    return sets


def copies_of(originals: Mapping[str, Tensor], others: Mapping[Where, Tensor]) -> dict[Where, tuple[str, float]]:
    """For each of the others that follows one of the originals: that one's name, and how many times it holds it."""
    found, samples = {}, dict[torch.Size, dict[str, Tensor]]()
    for name, tensor in originals.items():
        samples.setdefault(tensor.shape, {})[name] = _sample(tensor)
    for where, other in others.items():
        if not other.is_floating_point() or other.shape not in samples:
            continue
        theirs, ours = _sample(other), samples[other.shape]
        alike = {name: abs(float(F.cosine_similarity(sample, theirs, 0, 1e-30))) for name, sample in ours.items()}
        name = max(alike, key=alike.__getitem__)
        if alike[name] > min(_SAME_WEIGHTS, max(_RELATED, _DEVIATIONS / len(theirs) ** 0.5)):
            # One digit makes it exactly 1 for an average, and the same on every machine.
            found[where] = name, float(f"{ours[name] @ theirs / (ours[name] @ ours[name]):.1g}")
    return found


def _sample(tensor: Tensor) -> Tensor:
    values = sample_of(tensor if tensor.itemsize > 1 else tensor.float(), _COMPARED).double().nan_to_num(0, 0, 0)
    return values - values.mean()
