"""Second moments of what goes through a layer, from which its steps are whitened."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.models.cut import Layer
from ntlguard.training.muon import Whitening

# No direction is magnified as if it held less than this share of the mean power.
DAMPING = 0.01
# With this few channels a layer sees pixels, and all its inputs are whitened together.
_PIXEL_CHANNELS = 4
_WIDEST = 4096
_MOST_PLACES = 1024


class Moments(nn.Module):
    """A convolution's are taken to be the product of one over its channels and one over its taps."""

    outputs: Tensor
    channels: Tensor
    taps: Tensor

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        rows, channels = layer.weight.shape[:2]
        taps, grouped = layer.weight[0, 0].numel(), getattr(layer, "groups", 1) > 1
        self.on_pixels = channels <= _PIXEL_CHANNELS and not grouped
        if self.on_pixels:
            channels, taps = channels * taps, 1
        self.register_buffer("outputs", torch.zeros(rows))
        self.register_buffer("channels", torch.zeros([channels] * (1 if grouped or channels > _WIDEST else 2)))
        self.register_buffer("taps", torch.zeros(taps, taps))
        self.register_buffer("batches", torch.zeros(()))

    @torch.no_grad()
    def record(self, layer: Layer, given: Any, output: Tensor) -> None:
        """A forward hook."""
        with torch.autocast(output.device.type, enabled=False):
            inputs, output = given[0].float(), output.float()
            if isinstance(layer, nn.Conv2d):
                output, size = output.movedim(1, -1), layer.kernel_size
                stride = max(*layer.stride, min(inputs.shape[2:]) // 16)
                inputs = F.unfold(inputs, size, layer.dilation, (size[0] // 2, size[1] // 2), stride).mT
            inputs = inputs.reshape(-1, len(self.channels), len(self.taps))
            inputs = inputs[:: max(1, len(inputs) // _MOST_PLACES) | 1]
            rows = inputs[..., len(self.taps) // 2]
            self.channels += rows.square().mean(0) if self.channels.ndim == 1 else rows.T @ rows / len(rows)
            varying = (inputs - inputs.mean((0, 2), keepdim=True)).flatten(0, 1)
            self.taps += varying.T @ varying / len(varying)
            self.outputs += output.flatten(0, -2).var(0, correction=0)
            self.get_buffer("batches").add_(1)

    def whitening(self) -> Whitening:
        batches, taps = (
            self.get_buffer("batches").clamp(min=1),
            self.taps + 1e-12 * torch.eye(len(self.taps)).to(self.taps),
        )
        # A first layer's faint directions are those of a pattern, so they get more.
        damping = DAMPING / 10 if self.on_pixels else DAMPING
        return Whitening(
            outputs=(self.outputs / batches).sqrt(),
            channels=_inverse_root(self.channels / batches, damping),
            taps=_inverse_root(taps / taps.diagonal().mean(), DAMPING),
        )


def _inverse_root(moments: Tensor, damping: float) -> Tensor:
    if moments.ndim == 1:
        return (moments + damping * moments.mean() + 1e-12).rsqrt()
    powers, directions = torch.linalg.eigh(moments.cpu().double())
    return ((directions * _inverse_root(powers.clamp(min=0), damping)) @ directions.T).float().to(moments.device)
