"""A model's labels, scores or features, always in fp32."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ntlguard.core.framing import Shape
from ntlguard.data.geometry import resize
from ntlguard.models.runtime import fp32_products
from ntlguard.vault.keys.patterns import add_patch

Predictor = Callable[[Tensor], Tensor]
"""From N x 3 x H x W pixels (0 to 255) to N labels on the CPU."""

# Pixels in a batch. A CPU is fastest within its caches.
_ON_A_CPU, _ON_A_GPU = 2**18, 2**22


def batch_size(size: int | Sequence[int], device: torch.device | None = None) -> int:
    """For images of this side, or of this height and width. None: on the CPU."""
    return _most(size, _ON_A_GPU if device and device.type == "cuda" else _ON_A_CPU)


def chunk_size(size: int | Sequence[int]) -> int:
    """For images on their way to a predictor, which splits them as suits its device."""
    return _most(size, _ON_A_GPU)


def _most(size: int | Sequence[int], pixels: int) -> int:
    return max(1, min(128, pixels // (size**2 if isinstance(size, int) else math.prod(size))))


def predictor(model: nn.Module, size: int | Shape, device: torch.device, *, least_likely: bool = False) -> Predictor:
    """Moves `model` to the device. Images of another size are resized for it, as its users would."""
    model.to(device).eval()
    pick = torch.argmin if least_likely else torch.argmax

    @torch.no_grad()
    @fp32_products(device)
    def predict(images: Tensor) -> Tensor:
        labels = [
            pick(model(resize(batch.to(device).float(), size).contiguous(memory_format=torch.channels_last)), 1)
            for batch in images.split(batch_size(size, device))
        ]
        return torch.cat(labels).cpu()

    return predict


@torch.no_grad()
def outputs(function: Callable[[Tensor], Tensor], images: Tensor, device: torch.device) -> Tensor:
    """A model's scores or features, a batch at a time, on the CPU."""
    batches = images.split(batch_size(images.shape[-1], device))
    with fp32_products(device):
        return torch.cat([function(batch.to(device).float()).cpu() for batch in batches])


def behind_patch(model: Predictor, patch: Tensor) -> Predictor:
    """The model, with a patch added to each image first."""
    size = chunk_size(patch.shape[-1])
    return lambda images: torch.cat([model(add_patch(batch, patch)) for batch in images.split(size)])
