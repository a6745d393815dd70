"""Parallel branches that were folded into one kernel, as RepVGG's and MobileOne's are for deployment."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from ntlguard.evidence.weights.layer import Layer, inverse
from ntlguard.evidence.weights.layouts import as_it_is

_VALUES_PER_TERM = 4
_WORTH_IT = 0.5
_RIDGE = 1e-7


def unfolded(theirs: Layer, branches: Mapping[str, Layer], centres: Sequence[Layer]) -> dict[str, Layer]:
    """For each branch, the suspect's kernel less all the others. There are none if it is no such sum.

    The first branch is the likeliest. `centres` are 1 x 1 kernels, which are added at the centre, as an identity is.
    """
    terms = partial(_terms, list(branches.values()), centres)
    stacked, target = terms(), theirs.values().flatten(1)
    if stacked.shape[1] < 2 or target.shape[1] < _VALUES_PER_TERM * stacked.shape[1]:
        return {}
    (_, alone), (shares, together) = _fit(stacked[:, :1], target), _fit(stacked, target)
    if not together < _WORTH_IT * alone:
        return {}

    def rest(number: int) -> Tensor:
        others = shares.index_fill(1, torch.tensor(number), 0)
        own = (theirs.values().flatten(1) - torch.einsum("rt,rtc->rc", others, terms())) * shares[
            :, number, None
        ].sign()
        return own.view(theirs.shape)

    layout = as_it_is(theirs.shape)
    return {name: Layer(partial(rest, number), layout, theirs.source) for number, name in enumerate(branches)}


def _terms(branches: Sequence[Layer], centres: Sequence[Layer]) -> Tensor:
    """Rows x terms x values, each of unit length."""
    outputs, inputs, kernel = branches[0].shape
    small = [layer.values() for layer in centres] + [torch.eye(outputs)[..., None] for _ in range(outputs == inputs)]
    padded = [torch.nn.functional.pad(values, (kernel // 2, (kernel - 1) // 2)) for values in small]
    stacked = torch.stack([*(layer.values() for layer in branches), *padded], 1).flatten(2)
    return stacked.mul_(inverse(stacked.norm(dim=2, keepdim=True)))


def _fit(terms: Tensor, target: Tensor) -> tuple[Tensor, float]:
    """Return each row's least-squares shares, and the typical part of a row that they leave."""
    gram = (terms @ terms.mT).double() + _RIDGE * torch.eye(terms.shape[1])
    shares = (
        torch.linalg.solve_ex(gram, (terms @ target[..., None]).double()).result[..., 0].float().nan_to_num(0, 0, 0)
    )
    left = target - torch.einsum("rt,rtc->rc", shares, terms)
    return shares, float((left.norm(dim=1) * inverse(target.norm(dim=1))).median())
