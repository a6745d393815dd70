"""Round the weights to 8 bits, or to 4."""

import torch
from torch import nn

from ntlguard.attacks.base import Attack, Thief


@torch.no_grad()
def rounded(model: nn.Module, bits: int, *, per_row: bool) -> nn.Module:
    levels = 2 ** (bits - 1) - 1
    for weight in (parameter for parameter in model.parameters() if parameter.ndim > 1):
        step = weight.abs().amax(tuple(range(per_row, weight.ndim)), keepdim=True).clamp(min=1e-30) / levels
        weight.div_(step).round_().mul_(step)
    return model


def eight_bits(thief: Thief) -> list[Attack]:
    # One scale for a whole tensor is the coarser of the two usual schemes.
    attempts = {"a scale per tensor": lambda: rounded(thief.copy(), 8, per_row=False)}
    return [Attack(name="quantise", title="Round the weights to 8 bits", attempts=attempts)]


def four_bits(thief: Thief) -> list[Attack]:
    attempts = {
        "a scale per row": lambda: rounded(thief.copy(), 4, per_row=True),
        "a scale per tensor": lambda: rounded(thief.copy(), 4, per_row=False),
    }
    return [Attack(name="4-bit", title="Round the weights to 4 bits", attempts=attempts)]
