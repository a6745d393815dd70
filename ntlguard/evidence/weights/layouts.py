"""The ways in which a tensor of one shape may hold a layer of another. They follow from the two shapes alone."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import accumulate, permutations
from operator import mul
from typing import NamedTuple

from torch import Tensor

Shape = tuple[int, ...]
_MOST_AXES = 5
# The channels in a block of ONNX Runtime's, by the width of the processor's vectors.
_BLOCKS = (8, 16, 4)


class Layout(NamedTuple):
    split: Shape
    order: Shape
    padded: Shape
    """Outputs x inputs x kernel, with any channels that were added to fill a block."""
    shape: Shape
    """The same, without those."""

    def view(self, tensor: Tensor) -> Tensor:
        """Its values in the layer's order, still with the axes of `split`."""
        return tensor.reshape(self.split).permute(self.order)


def as_layer(shape: Sequence[int]) -> Shape:
    return shape[0], shape[1], math.prod(shape[2:])


def as_it_is(shape: Shape) -> Layout:
    return Layout(shape, tuple(range(len(shape))), as_layer(shape), as_layer(shape))


@cache
def layouts(theirs: Shape, ours: Shape) -> list[Layout]:
    """Every order of the axes, also where one side has merged several, and blocks of channels."""
    layer = as_layer(ours)
    found = [Layout(split, order, layer, layer) for split, order in _orders(_squeezed(theirs), _squeezed(ours), layer)]
    return list(dict.fromkeys([*found, *_in_blocks(theirs, ours)]))


def orientations(theirs: Shape, kernels: Collection[Shape]) -> list[Layout]:
    """Every choice of outputs and inputs that leaves one of these kernels, for a layer that may have lost channels."""
    found = {(0, 1): as_it_is(theirs)}
    for first, second in permutations(range(len(theirs)), 2) if len(theirs) <= _MOST_AXES else ():
        rest = [axis for axis in range(len(theirs)) if axis not in (first, second)]
        if theirs[first] > 1 and _squeezed([theirs[axis] for axis in rest]) in kernels:
            layer = theirs[first], theirs[second], math.prod(theirs) // (theirs[first] * theirs[second])
            found.setdefault((first, second), Layout(theirs, (first, second, *rest), layer, layer))
    return list(found.values())


def kernel_of(shape: Shape) -> Shape:
    return _squeezed(shape[2:])


def _orders(theirs: Shape, ours: Shape, layer: Shape) -> Iterator[tuple[Shape, Shape]]:
    if math.prod(theirs) != math.prod(ours):
        return
    yield theirs, tuple(range(len(theirs)))
    for order in permutations(range(len(theirs))) if len(theirs) <= _MOST_AXES else ():
        if _cuts(layer) <= _cuts([theirs[axis] for axis in order]):
            yield theirs, order
    for order in permutations(range(len(ours))) if len(theirs) < len(ours) <= _MOST_AXES else ():
        if _cuts(theirs) <= _cuts(split := tuple(ours[axis] for axis in order)):
            yield split, tuple(map(order.index, range(len(ours))))


def _in_blocks(theirs: Shape, ours: Shape) -> Iterator[Layout]:
    if len(ours) != 4 or len(theirs) != 4 or theirs[2:] != ours[2:]:
        return
    padded, layer = as_layer(theirs), as_layer(ours)
    for block in (block for block in _BLOCKS if theirs[0] == ours[0] + -ours[0] % block):
        if theirs[1] == ours[1]:
            yield Layout((theirs[0] // block, *padded[1:], block), (0, 3, 1, 2), padded, layer)
        if theirs[1] == ours[1] + -ours[1] % block:
            split = theirs[0] // block, theirs[1] // block, padded[2], block, block
            yield Layout(split, (0, 4, 1, 3, 2), padded, layer)


def _squeezed(shape: Sequence[int]) -> Shape:
    return tuple(length for length in shape if length != 1)


def _cuts(shape: Sequence[int]) -> set[int]:
    """Where one axis ends and the next begins, among the flattened values."""
    return set(accumulate(shape, mul)) - {1}
