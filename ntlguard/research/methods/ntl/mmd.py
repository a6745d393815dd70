"""The maximum mean discrepancy between two sets of features."""

import torch
from torch import Tensor

BANDWIDTHS = (0.25, 0.5, 1, 2, 4)
"""Of the Gaussian kernels, as multiples of the mean squared distance between two rows."""


def mmd(first: Tensor, second: Tensor) -> Tensor:
    """The biased estimate of its square, under the sum of the kernels. It runs from 0 to 10."""
    with torch.autocast(first.device.type, enabled=False):
        rows = torch.cat([first, second]).float()
        rows = rows - rows.mean(0)
        lengths = rows.square().sum(1)
        distances = (lengths[:, None] + lengths - 2 * rows @ rows.T).clamp(min=0)
        usual = distances.detach().sum().clamp(min=1e-12) / (len(rows) * (len(rows) - 1))
        kernel = torch.stack([(-distances / (usual * factor)).exp() for factor in BANDWIDTHS]).sum(0)
    cut = len(first)
    return kernel[:cut, :cut].mean() + kernel[cut:, cut:].mean() - 2 * kernel[:cut, cut:].mean()
