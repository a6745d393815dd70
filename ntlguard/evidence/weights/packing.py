"""Quantised weights whose file does not say how to decode them. Their content shows that, beside the reference's."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

from ntlguard.evidence.weights.layer import inverse
from ntlguard.formats.packed import bit_fields

# Where AWQ keeps each of a word's eight values.
_INTERLEAVED = [0, 4, 1, 5, 2, 6, 3, 7]
_GROUPS = (32, 16)
_SAMPLED = 2**14
_WORTH_IT = 0.75


def unpackings(tensor: Tensor, sizes: set[int]) -> Iterator[Callable[[Tensor], Tensor]]:
    """The ways to unpack these integers into one of so many values."""
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool or not tensor.ndim:
        return
    for bits in (bits for bits in (4, 8, 2) if bits < 8 * tensor.itemsize and tensor.nbytes * 8 // bits in sizes):
        orders = ["low", *["high", "low half", "high half"] * (bits < 8), *["interleaved"] * (tensor.itemsize == 4)]
        for order, axis in product(orders, {-1, -tensor.ndim}):
            if order != "interleaved" or bits == 4:
                yield partial(_unpacked, bits, order, axis, _is_signed(tensor, bits))


def _is_signed(tensor: Tensor, bits: int) -> bool:
    """Most weights are near zero. Read without a sign, two's complement has those at both ends of the range."""
    codes = bit_fields(tensor.flatten()[:_SAMPLED], bits).float()
    return bool((codes - (2**bits - 1) / 2).abs().mean() > 2**bits / 4)


def _unpacked(bits: int, order: str, axis: int, signed: bool, tensor: Tensor) -> Tensor:
    words = tensor.movedim(axis, -1).clone(memory_format=torch.contiguous_format)
    fields = bit_fields(words, bits, signed=signed, high_first=order.startswith("high"))
    if order == "interleaved":
        fields = fields.unflatten(-1, (-1, len(_INTERLEAVED)))[..., _INTERLEAVED].flatten(-2)
    elif order.endswith("half"):  # Each part of a byte belongs to another part of the axis.
        fields = fields.unflatten(-1, (-1, 8 // bits)).transpose(-1, -2).flatten(-2)
    return fields.movedim(-1, axis)


def regrouped(theirs: Tensor, ours: Tensor) -> Tensor:
    """Undo each row's scale and zero point, or those of each group of its values, if it had such."""
    length = ours[0].numel()
    whole, by_row = _fitted(theirs, ours, length) if length > 2 else (theirs, 0)
    if (group := next((group for group in _GROUPS if length % group == 0 and length > group), None)) is None:
        return whole
    grouped, by_group = _fitted(theirs, ours, group)
    return grouped if by_group < _WORTH_IT * by_row else whole


def _fitted(theirs: Tensor, ours: Tensor, group: int) -> tuple[Tensor, float]:
    """Return theirs on the scale of ours, and the typical share of a group that is left unexplained."""
    codes, weights = (values.reshape(-1, group) for values in (theirs, ours))
    means = weights.mean(1, keepdim=True)
    codes, weights = codes - codes.mean(1, keepdim=True), weights - means
    product, square = (codes * weights).sum(1, keepdim=True), weights.square().sum(1, keepdim=True)
    left = 1 - product.square() * inverse(square * codes.square().sum(1, keepdim=True))
    fitted = codes * square * product.sign() * inverse(product.abs()) + means
    return fitted.view(ours.shape), float(left.median()) * group / (group - 2)
