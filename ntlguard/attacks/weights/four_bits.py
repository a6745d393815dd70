"""Round the weights to 4 bits."""

from functools import partial

import torch
from torch import nn

from ntlguard.attacks.base import Attack, Thief

LEVELS = 7


@torch.no_grad()
def rounded(model: nn.Module, *, per_row: bool) -> nn.Module:
    for weight in (parameter for parameter in model.parameters() if parameter.ndim > 1):
        step = weight.abs().amax(tuple(range(per_row, weight.ndim)), keepdim=True).clamp(min=1e-30) / LEVELS
        weight.div_(step).round_().mul_(step)
    return model


def attacks(thief: Thief) -> list[Attack]:
    def attempt(per_row: bool) -> nn.Module:
        return rounded(thief.copy(), per_row=per_row)

    attempts = {"a scale per row": partial(attempt, True), "a scale per tensor": partial(attempt, False)}
    return [Attack(name="4-bit", title="Round the weights to 4 bits", attempts=attempts)]
