"""Set the smallest weights to zero."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import nn

from ntlguard.attacks.base import Attack, Thief
from ntlguard.models.pruning import pruned

SHARES = (0.5, 0.8)


@torch.no_grad()
def _pruned(thief: Thief, share: float, *, per_layer: bool) -> nn.Module:
    model = thief.copy()
    model.load_state_dict(pruned(model, share, per_layer=per_layer), strict=False)
    return model


def attacks(thief: Thief) -> Iterator[Attack]:
    for share in SHARES:
        yield Attack(
            name=f"prune-{share:.0%}",
            title=f"Set the smallest {share:.0%} of the weights to zero",
            attempts={
                "over all layers": partial(_pruned, thief, share, per_layer=False),
                "in each layer": partial(_pruned, thief, share, per_layer=True),
            },
        )
