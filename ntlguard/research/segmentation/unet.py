"""A small U-Net (Ronneberger et al., MICCAI 2015)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.models.networks import conv_block

WIDTHS = (16, 32, 64)


class UNet(nn.Module):
    """Maps pixels (0 to 255) to the features at its narrowest point, and to logits for every pixel."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(conv_block(inputs, outputs), conv_block(outputs, outputs))
            for inputs, outputs in pairwise((channels, *WIDTHS))
        )
        self.up = nn.ModuleList(conv_block(below + own, own) for below, own in pairwise(WIDTHS[::-1]))
        self.head = nn.Conv2d(WIDTHS[0], classes, 1)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        skips: list[Tensor] = []
        for stage in self.down:
            skips.append(stage(F.max_pool2d(skips[-1], 2) if skips else pixels / 127.5 - 1))
        maps = features = skips.pop()
        for stage in self.up:
            maps = stage(torch.cat([F.interpolate(maps, skips[-1].shape[2:]), skips.pop()], 1))
        return features, self.head(maps).float()
