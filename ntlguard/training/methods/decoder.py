"""The decoder that H-NTL's VAE and NTL's generator share."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Decoder(nn.Module):
    """Doubles a 2 x 2 map until it covers the image. At width 256 and 32 or 64 px this is Table 7."""

    def __init__(self, size: int, latent: int, width: int) -> None:
        super().__init__()
        self.size = size
        doublings = math.ceil(math.log2(size / 2))
        widths = [width >> min(level, 3) for level in range(doublings + 1)]
        self.layers = nn.Sequential(nn.Linear(2 * latent, 4 * widths[0]), nn.Unflatten(1, (-1, 2, 2)))
        for inputs, outputs in pairwise(widths):
            self.layers.extend([nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, 1), nn.BatchNorm2d(outputs)])
            self.layers.append(nn.LeakyReLU(inplace=True))
        self.layers.append(nn.Conv2d(widths[-1], 3, 1))

    def forward(self, content: Tensor, style: Tensor) -> Tensor:
        """Images in 0 to 1."""
        images = self.layers(torch.cat([content, style], 1)).float().sigmoid()
        return images if images.shape[-1] == self.size else F.interpolate(images, self.size, mode="bilinear")
