"""Set the smallest weights to zero."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import nn

from ntlguard.attacks.base import Attack, Thief

SHARES = (0.5, 0.8)


@torch.no_grad()
def _pruned(thief: Thief, share: float, *, together: bool) -> nn.Module:
    model = thief.copy()
    weights = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    for group in [weights] if together else [[weight] for weight in weights]:
        sizes = torch.cat([weight.abs().flatten().cpu() for weight in group])
        largest_dropped = sizes.kthvalue(max(1, int(share * len(sizes)))).values.item()
        for weight in group:
            weight.masked_fill_(weight.abs() <= largest_dropped, 0)
    return model


def attacks(thief: Thief) -> Iterator[Attack]:
    for share in SHARES:
        yield Attack(
            name=f"prune-{share:.0%}",
            title=f"Set the smallest {share:.0%} of the weights to zero",
            attempts={
                "over all layers": partial(_pruned, thief, share, together=True),
                "in each layer": partial(_pruned, thief, share, together=False),
            },
        )
