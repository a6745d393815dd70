"""A low-rank adapter that runs, merged into its base."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from ntlguard.formats.tensors import Tensors
from ntlguard.runners.base import Outputs, Runner


class Update(NamedTuple):
    """What an adapter adds to one layer of the base: a multiple of the product of two of its tensors."""

    left: str
    right: str
    scale: float
    is_transposed: bool


class Merging(NamedTuple):
    updates: Mapping[str, Update]
    replaced: Mapping[str, str]
    """The adapter's tensors that take the place of the base's, such as a head. Both are by the base's names."""

    def merged(self, base: Tensors, adapter: Mapping[str, Tensor]) -> Tensors:
        """Return the tensors of the base that the adapter changes."""
        found = {name: adapter[own] for name, own in self.replaced.items()}
        for name, update in self.updates.items():
            product = update.scale * adapter[update.left].flatten(1).float() @ adapter[update.right].flatten(1).float()
            found[name] = base[name] + (product.T if update.is_transposed else product).reshape(base[name].shape)
        return found


class AdapterRunner(Runner):
    head = None

    def __init__(self, adapter: Tensors, base: Tensors, merging: Merging, merged: Runner) -> None:
        self.spec, self.tensors = merged.spec, adapter
        self._base, self._merging, self._merged = base, merging, merged

    def with_changes(self, changes: Mapping[str, Tensor]) -> Callable[[Tensor], Outputs]:
        return self._merged.with_changes(self._merging.merged(self._base, {**self.tensors, **changes}))

    def gradients(self, names: Sequence[str], images: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensors:
        updates, replaced, found = *self._merging, Tensors()
        for name, gradient in self._merged.gradients([*updates, *replaced], images, loss).items():
            if name in replaced:
                found[replaced[name]] = gradient
                continue
            left, right, scale, is_transposed = updates[name]
            gradient = scale * (gradient.T if is_transposed else gradient.flatten(1))
            found[left] = gradient @ self.tensors[right].flatten(1).float().T
            found[right] = self.tensors[left].flatten(1).float().T @ gradient
        return {name: found[name] for name in names if name in found}
