"""BatchNorm's statistics, which anybody with unlabelled images can estimate afresh."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def norm_layers(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm) and layer.track_running_stats]


@contextmanager
def recalibrated(model: nn.Module, images: int, share: float, *, momentum: float = 0) -> Iterator[None]:
    """Normalise by the stored statistics, moved this `share` of the way to those of a batch's first `images`.

    Gradients pass through the new statistics. The stored ones move `momentum` of the way to them.
    """

    # The input is changed and not the layer, because some BatchNorm classes also apply an activation.
    def adjust(layer: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        values, shape = inputs[0], (-1, *[1] * (inputs[0].ndim - 2))
        sample, others = values[:images].float(), [0, *range(2, values.ndim)]
        own_mean = sample.mean(others)
        own_variance = (sample - own_mean.view(shape)).square().mean(others)
        if momentum:  # Not in place: the backward pass of an earlier call may still need them.
            layer.running_mean = layer.running_mean.lerp(own_mean.detach(), momentum)
            layer.running_var = layer.running_var.lerp(own_variance.detach(), momentum)
        mean, variance = layer.running_mean.lerp(own_mean, share), layer.running_var.lerp(own_variance, share)
        scale = ((layer.running_var + layer.eps) / (variance + layer.eps)).sqrt()
        return torch.addcmul((layer.running_mean - mean * scale).view(shape), values, scale.view(shape))

    with ExitStack() as stack:
        for layer in norm_layers(model):
            stack.callback(layer.train, layer.training)
            layer.eval()
            if share:
                stack.enter_context(layer.register_forward_pre_hook(adjust))
        yield
