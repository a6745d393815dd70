"""Round the weights to 8 bits."""

import torch
from torch import nn

from ntlguard.attacks.base import Attack, Thief

_LEVELS = 127


def attacks(thief: Thief) -> list[Attack]:
    @torch.no_grad()
    def rounded() -> nn.Module:
        model = thief.copy()
        for weight in model.parameters():
            # One scale for a whole tensor is the coarser of the two usual schemes.
            if weight.ndim > 1 and (step := weight.abs().max() / _LEVELS):
                weight.div_(step).round_().mul_(step)
        return model

    return [Attack(name="quantise", title="Round the weights to 8 bits", attempts={"a scale per tensor": rounded})]
