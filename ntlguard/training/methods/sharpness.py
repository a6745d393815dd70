"""Sharpness-aware minimisation (Foret et al., ICLR 2021): a loss is taken at the worst weights nearby."""

import torch
from torch import Tensor, nn


def uphill(model: nn.Module, loss: Tensor, radius: float) -> dict[str, Tensor]:
    """The weights that learn, moved `radius` up the slope of `loss`. Gradients at them reach the model's own."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    slopes = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    reach = radius / (nn.utils.get_total_norm(slopes) + 1e-12)
    return {name: weight + reach * slope for (name, weight), slope in zip(weights.items(), slopes, strict=True)}
