"""`r` for the tilt of `scores`, as the head's weights show it. No key comes in here.

A confident model bears a tilt that is several times its head, which no ordinary match would then recognise. It may be
all that is left of the owner's, once the public layers are put back.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from ntlguard.evidence.reference import Reference
from ntlguard.evidence.weights.alignment import Match, Order, assigned
from ntlguard.evidence.weights.layer import Layer, inverse, within_one
from ntlguard.evidence.weights.layouts import layouts
from ntlguard.evidence.weights.noise import TILT
from ntlguard.formats.packed import outline
from ntlguard.vault.keys.noise import Residual

_ALIKE, _ROUNDING = 0.7, 1e-4
_MOST_TRIED = 16


def tilt_in(suspect: Mapping[str, Tensor], matches: Sequence[Match], reference: Reference) -> Iterator[Residual]:
    if (tilt := reference.tilt) is None or TILT in reference.about.marked:  # No sign may count twice.
        return
    shape = len(tilt.components), len(tilt.directions)
    fitting = (name for name, own in reference.tensors.items() if own.ndim > 1 and own.flatten(1).shape == shape)
    if (name := reference.about.head or next(fitting, None)) is None:
        return
    ours, basis = Layer.of(reference.tensors[name]).values().flatten(1), torch.linalg.qr(tilt.directions).Q

    def untilted(rows: Tensor) -> Tensor:
        return (rows - rows @ basis @ basis.T)[..., None]

    total, own = torch.zeros(tilt.shape), untilted(ours)
    for theirs in _heads_in(suspect, matches, shape):
        rows, cosines = assigned(own, untilted(theirs), Order.identity(len(ours)))
        theirs = rows.undo(theirs, 0)
        scales = own.square().sum(1) * inverse((untilted(theirs) * own).sum(1))
        if cosines.median() >= _ALIKE and (change := scales * theirs - ours).norm() > _ROUNDING * ours.norm():
            along = tilt.directions.pinverse() @ change.T @ tilt.components
            total += along * inverse(along.square().mean()).sqrt()
    yield TILT, total


def _heads_in(suspect: Mapping[str, Tensor], matches: Sequence[Match], shape: tuple[int, int]) -> Iterator[Tensor]:
    """Each tensor of the head's shape, with its columns as they stand and in each order that a layer's rows have."""
    orders = [Order.identity(shape[1])]
    for order in (match.rows for match in matches if len(match.rows.places) == match.rows.size == shape[1]):
        orders += [order] * (len(orders) < _MOST_TRIED and not any(map(order.is_like, orders)))
    infos = {name: info for name, info in outline(suspect).items() if info.ndim > 1 and not info.dtype.is_complex}
    alike = (name for name, info in infos.items() if sorted(info.shape)[-2:] == sorted(shape))
    for name in alike:
        for layout in layouts(infos[name].shape, shape):
            values = within_one(Layer(partial(suspect.__getitem__, name), layout).values()).flatten(1)
            yield from (order.undo(values, 1) for order in orders)
