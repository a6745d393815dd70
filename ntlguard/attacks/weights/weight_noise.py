"""Add Gaussian noise to the weights that `mark` would choose."""

from functools import partial

import torch
from torch import nn

from ntlguard.attacks.base import Attack, Thief
from ntlguard.evidence.weights.layers import layers_to_mark

DEVIATIONS = (0.1, 0.2, 0.4)
"""Of each row's root mean square."""


@torch.no_grad()
def _noised(thief: Thief, deviation: float) -> nn.Module:
    model = thief.copy()
    tensors = model.network.state_dict()
    for weight in map(tensors.__getitem__, layers_to_mark(tensors)):
        sizes = weight.square().mean(tuple(range(1, weight.ndim)), keepdim=True).sqrt()
        weight += deviation * sizes * torch.randn(weight.shape).to(weight.device)
    return model


def attacks(thief: Thief) -> list[Attack]:
    attempts = {f"deviation {deviation}": partial(_noised, thief, deviation) for deviation in DEVIATIONS}
    return [Attack(name="weight-noise", title="Add noise to the weights", attempts=attempts)]
