"""A file in which other tensors may lie beside the model's, such as an averaged copy or an optimiser's state."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ntlguard.data.classes import listing
from ntlguard.formats.base import LoadedModel
from ntlguard.formats.copies import Leftovers, WeightSearch, unchanged
from ntlguard.formats.pickled_objects import Where
from ntlguard.formats.sets import copies_of, in_optimiser
from ntlguard.formats.spool import spooled
from ntlguard.formats.tensors import Tensors
from ntlguard.formats.threads import row_slices


class _Companions(NamedTuple):
    """The tensors beside the chosen set that must change with it."""

    copies: dict[Where, tuple[str, float]]
    cleared: list[Where]


class OneSetOfMany(LoadedModel):
    """Tied weights stay equal, and a second copy of the weights gets the same change, or it would ship unmarked."""

    def __init__(self, path: Path, whole: Mapping[Where, Tensor], chosen: list[Where]) -> None:
        self.path, self._whole, self._where = path, whole, {where[-1]: where for where in chosen}
        self.tensors = {name: whole[where] for name, where in self._where.items()}
        own = set(map(_place, self.tensors.values()))
        self._others = {where: tensor for where, tensor in whole.items() if _place(tensor) not in own}
        self._companions: dict[frozenset[str], _Companions] = {}

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        by_place = {_place(self.tensors[name]): values for name, values in changes.items()}
        return {name: by_place.get(_place(tensor), tensor) for name, tensor in self.tensors.items()}

    def other_weights(self) -> Tensors:
        return {"/".join(where): tensor for where, tensor in self._others.items() if not in_optimiser(where)}

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        written = set(self._settled(changed))
        return ((".".join(where), tensor) for where, tensor in self._whole.items() if where not in written)

    def _settled(self, names: Collection[str]) -> list[Where]:
        """Those that need no search: they are rewritten, or are layers in their own right."""
        (copies, cleared), doubtful = self._companions_of(names), dict(unchanged(self.tensors, names))
        own = (where for name, where in self._where.items() if names and name not in doubtful)
        return [*own, *copies, *cleared]

    def _can_change(self, where: Where) -> bool:
        return True

    def _companions_of(self, names: Collection[str]) -> _Companions:
        if (key := frozenset(names)) not in self._companions:
            layers = {name: self.tensors[name] for name in sorted(names)}
            shapes = {tensor.shape for tensor in layers.values()}
            others = {where: tensor for where, tensor in self._others.items() if self._can_change(where)}
            copies = copies_of(layers, others)
            # Under weight decay, the momentum of a unit that learns nothing is a multiple of its weights.
            state = [where for where in others if in_optimiser(where) and others[where].shape in shapes]
            search = WeightSearch(layers if state else {})
            cleared = [where for where in state if where not in copies and search.found_in(others[where])]
            self._companions[key] = _Companions(copies, cleared)
        return self._companions[key]

    def _everywhere(self, changes: Mapping[str, Tensor]) -> dict[Where, Tensor]:
        copies, cleared = self._companions_of(changes)
        # Added to a copy that is rounded already, most of the noise would be rounded away.
        rounded = {where for where, (name, _) in copies.items() if _is_rounded(self._others[where], self.tensors[name])}

        def changed(where: Where, rows: slice) -> Tensor:
            if where not in copies:
                return torch.zeros_like(self._others[where][rows])
            name, times = copies[where]
            if where in rounded:
                return changes[name][rows]
            moved = changes[name][rows].double() - self.tensors[name][rows].double()
            return self._others[where][rows].double() + times * moved

        found = spooled({where: self._others[where] for where in (*cleared, *copies)}, changed)
        return found | {self._where[name]: values for name, values in changes.items()}

    def _about_others(self, names: tuple[str, ...]) -> list[str]:
        (copies, cleared), warnings = self._companions_of(names), []
        largest = max(names, key=lambda name: self.tensors[name].numel())
        if seconds := [".".join(where) for where, (name, _) in copies.items() if name == largest]:
            places = listing(seconds, 2, longest=80)
            warnings.append(
                f"Its second copy of the weights (as in {places}) gets the same noise, at a cost that is unmeasured."
            )
        if cleared:
            warnings.append(
                f"Its optimiser's state shows the weights (as in {'.'.join(cleared[0])[:80]}), so that is reset."
            )
        rest = (where for where in self._others if where and where not in copies)
        alike = (where for where in rest if self._others[where].shape == self.tensors[largest].shape)
        if unlike := [".".join(where) for where in alike if largest.split(".")[-2:] == where[-1].split(".")[-2:]]:
            warnings.append(
                f"It also holds other weights (as in {unlike[0][:80]}), which stay UNMARKED. Do not ship those."
            )
        return warnings


def _is_rounded(other: Tensor, before: Tensor) -> bool:
    same = (other[rows].float().equal(before[rows].to(other.dtype).float()) for rows in row_slices(other.shape))
    return other.itemsize < before.itemsize and all(same)


def _place(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
