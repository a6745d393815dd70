"""Pattern version 2: three tinted waves, whose strength and phase wander over the image. It is frozen by test vectors.

Only the band is public. Directions, periods, tints, places and phases are drawn anew for each patch.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.data.geometry import grey

WAVES = 3
# Each wave keeps to this share of its third of the half circle, so that no two run alike.
_TURN = 0.8
_OWN_DRAWS = 3


class Scale(NamedTuple):
    shortest: float
    """In pixels. The longest period is twice this."""
    spacing: int
    """Of the nodes, each of which gives a wave a phase of its own. Between them it swells and fades."""
    share: float
    """Of the key's strength. More pixels show a network more, so they need less."""
    tint: float
    """A wave's colour, against its brightness. JPEG erases faint colour first."""


_SCALES = {
    0: Scale(3.5, 16, 1, 1.5),
    48: Scale(4.5, 24, 0.875, 1.25),
    96: Scale(5.5, 32, 0.625, 1),
    192: Scale(7, 48, 0.5, 0.75),
}
_LARGE = 192


def scale_at(size: int) -> Scale:
    scale, times = _SCALES[max(side for side in _SCALES if side <= size)], max(1, size // _LARGE)
    return scale._replace(shortest=scale.shortest * times, spacing=scale.spacing * times)


def draws_per_wave(size: int, side: int | None = None) -> int:
    """For a patch of images of this `size`, or for a window of it that has this `side`."""
    return 1 + _OWN_DRAWS + _nodes(size, side or size) ** 2


def _nodes(size: int, side: int) -> int:
    return math.ceil(side / scale_at(size).spacing) + 1


def render_waves(draws: Tensor, size: int, value: float, side: int | None = None) -> Tensor:
    """From N x WAVES x `draws_per_wave` numbers in 0 to 1. The root mean square is the scale's share of `value` / 2."""
    scale, side, nodes = scale_at(size), side or size, _nodes(size, side or size)
    turn, own, octave, hue = draws[..., : 1 + _OWN_DRAWS].unbind(-1)
    angle = math.pi * (turn[:, :1] + (torch.arange(WAVES, device=draws.device) + _TURN * own) / WAVES)
    pace = 2 * math.pi / (scale.shortest * 2**octave)
    along = torch.arange(side, dtype=draws.dtype, device=draws.device)[:, None]
    nearness = (1 - (along / scale.spacing - torch.arange(nodes, device=draws.device)).abs()).clamp(min=0)

    def carrier(step: Tensor) -> Tensor:
        phase = step[..., None, None] * along
        return torch.cat([nearness * phase.cos(), nearness * phase.sin()], -1)

    # The cosine of a sum of three phases: of the row, the node and the column. As a product, it needs few cosines.
    at_nodes = 2 * math.pi * draws[..., 1 + _OWN_DRAWS :].unflatten(-1, (nodes, nodes))
    cos, sin = at_nodes.cos(), at_nodes.sin()
    mixing = torch.cat([torch.cat([cos, -sin], -1), torch.cat([-sin, -cos], -1)], -2)
    waves = carrier(pace * angle.sin()) @ mixing @ carrier(pace * angle.cos()).mT
    colour = (2 * math.pi * (hue[..., None] + torch.arange(3, device=draws.device) / 3)).cos()
    colour = colour - grey(colour[..., None, None])[..., 0, 0]
    colour = 1 + scale.tint * math.sqrt(3) * F.normalize(colour, dim=-1)
    patches = (colour.mT @ waves.flatten(2)).unflatten(2, (side, side))
    return patches * (scale.share * value / 2 * patches.square().mean((1, 2, 3), keepdim=True).rsqrt())


def without_peaks(images: Tensor, size: int, count: int) -> Tensor:
    """A notch for those who do not know the key: of each image, remove the frequencies in the band that stand out."""
    spectrum, radius = torch.fft.rfft2(images), _radius(images)
    # A photograph's power falls with the square of the frequency.
    excess = (spectrum.abs().square().mean(1) * radius.square() * _in_band(radius, size)).flatten(1)
    kept = torch.ones_like(excess).scatter(1, excess.topk(min(count, excess.shape[1])).indices, 0)
    return torch.fft.irfft2(spectrum * kept.view(-1, 1, *radius.shape), images.shape[-2:])


def without_band(images: Tensor, size: int) -> Tensor:
    """Remove every frequency that any key's waves could have."""
    return torch.fft.irfft2(torch.fft.rfft2(images) * ~_in_band(_radius(images), size), images.shape[-2:])


def _radius(images: Tensor) -> Tensor:
    (height, width), device = images.shape[-2:], images.device
    return torch.fft.fftfreq(height, device=device)[:, None].hypot(torch.fft.rfftfreq(width, device=device))


def _in_band(radius: Tensor, size: int) -> Tensor:
    scale = scale_at(size)
    return (radius >= 0.5 / scale.shortest - 0.5 / scale.spacing) & (radius <= 1 / scale.shortest + 0.5 / scale.spacing)
