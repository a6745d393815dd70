"""The loss of a baseline 4:2:0 JPEG round trip, for a whole batch on its own device."""

import io
import math
from functools import cache

import torch
from PIL import Image, JpegImagePlugin
from torch import Tensor
from torch.nn import functional as F

from ntlguard.data.geometry import quantise

_TO_YCBCR = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]


@cache
def _constants(device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The colour transform, its inverse, the 8 x 8 DCT as one 64 x 64 matrix, and the luma and chroma tables."""
    colour = torch.tensor(_TO_YCBCR)
    k = torch.arange(8.0)
    dct = torch.cos((2 * k + 1) * k[:, None] * math.pi / 16) / 2
    dct[0] /= math.sqrt(2)
    # At quality 50, libjpeg writes the standard's tables unscaled.
    sample = io.BytesIO()
    Image.new("RGB", (8, 8)).save(sample, "JPEG", quality=50)
    sample.seek(0)
    written = JpegImagePlugin.JpegImageFile(sample).quantization
    tables = torch.tensor([written[0], written[1]], dtype=torch.float32)
    return colour.to(device), colour.inverse().to(device), torch.kron(dct, dct).to(device), tables.to(device)


def jpeg(images: Tensor, quality: Tensor) -> Tensor:
    """Compress and decompress each image at its own quality, 1 to 100."""
    to_ycbcr, to_rgb, dct, tables = _constants(images.device)
    height, width = images.shape[-2:]
    padded = F.pad(images, (0, -width % 16, 0, -height % 16), mode="replicate")
    planes = torch.einsum("kc,nchw->nkhw", to_ycbcr, padded)
    percent = torch.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    steps = ((tables * percent[:, None, None] + 50) / 100).floor().clamp(1, 255)
    luma = _round_blocks(planes[:, :1] - 128, steps[:, 0], dct) + 128
    chroma = _round_blocks(F.avg_pool2d(planes[:, 1:], 2), steps[:, 1], dct)
    planes = torch.cat([luma, F.interpolate(chroma, scale_factor=2, mode="bilinear")], 1)
    return quantise(torch.einsum("ck,nkhw->nchw", to_rgb, planes)[..., :height, :width])


def _round_blocks(planes: Tensor, steps: Tensor, dct: Tensor) -> Tensor:
    blocks = F.pixel_unshuffle(planes, 8).unflatten(1, (-1, 64)).movedim(2, -1)
    steps = steps[:, None, None, None]
    blocks = ((blocks @ dct.T / steps).round() * steps) @ dct
    return F.pixel_shuffle(blocks.movedim(-1, 2).flatten(1, 2), 8)
