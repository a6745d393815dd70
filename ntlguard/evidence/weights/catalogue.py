"""The reference's layers, and a quick way to find among them a tensor whose channels have not moved."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ntlguard.evidence.weights.layer import Layer, corner_of, is_weight
from ntlguard.evidence.weights.layouts import Layout, Shape, kernel_of, layouts
from ntlguard.evidence.weights.packing import unpackings
from ntlguard.formats.threads import WORTH_THREADS

# In units of what one row gets by chance: from the first a layer is tried, and from the second it may be a branch.
_LIKE, _RELATED = 2, 1.2
_CERTAIN = 0.5
_MOST_BRANCHES = 8
_SHORTEST_HEAD = 128


class Glance(NamedTuple):
    lead: float
    """By how much the cosine of the signs in one corner is over what a match needs."""
    name: str
    theirs: Layer
    related: list[str]
    """Other layers of that shape, of which it holds a part too."""


class Catalogue:
    def __init__(self, reference: Mapping[str, Tensor]) -> None:
        self.layers = {name: Layer.of(tensor) for name, tensor in reference.items() if _is_layer(tensor)}
        self.linear = {name for name in self.layers if reference[name].ndim == 2}
        self._names = defaultdict[Shape, list[str]](list)
        for name in self.layers:
            self._names[tuple(reference[name].shape)].append(name)
        self.shapes = {layer.shape for layer in self.layers.values()}
        self.sizes, self.kernels = set(map(math.prod, self._names)), set(map(kernel_of, self._names))
        self.is_large = sum(layer.size for layer in self.layers.values()) >= WORTH_THREADS
        self._corners = {
            shape: torch.stack([corner_of(reference[name].detach(), self.layers[name].layout) for name in names])
            for shape, names in self._names.items()
        }

    def glance(self, load: Callable[[], Tensor], shape: Shape, source: str, *, is_float: bool) -> Glance | None:
        """Try it under every layout, and if it holds integers, unpacked in every way."""
        found = self._as_stored(load, shape, source)
        for unpack in () if is_float or (found and found.lead > _CERTAIN) else unpackings(load(), self.sizes):
            other = self._as_stored(partial(_through, unpack, load), None, source)
            found = other if other and (not found or other.lead > found.lead) else found
            if found and found.lead > _CERTAIN:
                break
        return found

    def centres_of(self, theirs: Layer) -> list[Layer]:
        """The 1 x 1 kernels that show at the centre of this one's."""
        outputs, inputs, kernel = theirs.shape
        if kernel == 1 or (shape := (outputs, inputs, 1, 1)) not in self._names:
            return []
        centre = Layer.of(theirs.stored()[..., kernel // 2])
        cosines = self._cosines(shape, centre.load(), centre.layout)
        return [self.layers[name] for name in self._above(shape, cosines, _RELATED)]

    def _as_stored(self, load: Callable[[], Tensor], shape: Shape | None, source: str) -> Glance | None:
        tensor = load() if shape is None else None
        stored = shape if tensor is None else tuple(tensor.shape)
        found = None
        for ours in self._names:
            for layout in layouts(stored, ours):
                tensor = load() if tensor is None else tensor
                cosines = self._cosines(ours, tensor, layout)
                if (lead := float(cosines.max()) - _LIKE * self._chance(ours)) > (found.lead if found else 0):
                    name, *related = self._above(ours, cosines, _RELATED)
                    found = Glance(lead, name, Layer(load, layout, source), related)
        return found

    def _cosines(self, shape: Shape, tensor: Tensor, layout: Layout) -> Tensor:
        return (self._corners[shape] * corner_of(tensor, layout)).sum(2).abs().mean(1)

    def _chance(self, shape: Shape) -> float:
        return 1 / math.sqrt(self._corners[shape].shape[2])

    def _above(self, shape: Shape, cosines: Tensor, times: float) -> list[str]:
        ranked = cosines.argsort(descending=True, stable=True)[:_MOST_BRANCHES].tolist()
        return [self._names[shape][number] for number in ranked if cosines[number] > times * self._chance(shape)]


def _is_layer(tensor: Tensor) -> bool:
    """A head that tells two classes apart may have a single row."""
    is_one_row = tensor.ndim > 1 and tensor.is_floating_point() and tensor.numel() == tensor.shape[1] >= _SHORTEST_HEAD
    return is_weight(tensor) or is_one_row


def _through(unpack: Callable[[Tensor], Tensor], load: Callable[[], Tensor]) -> Tensor:
    return unpack(load())
