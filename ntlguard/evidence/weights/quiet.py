"""Shape the noise by the data, so that most of it lies where the data never goes. No key comes in here.

The rows of a layer's gradient are its inputs, each weighted by how much it matters to the logits. Their second moment
C says what noise costs along any axis, and how far training moves it. Quiet noise is shaped by 1 / (C + c median).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.progress import progress
from ntlguard.evidence.calibration import Calibration
from ntlguard.evidence.reference import Reference
from ntlguard.evidence.weights.layers import is_on_pixels
from ntlguard.evidence.weights.noise import in_kernels, row_sizes
from ntlguard.evidence.weights.shaping import Shaping
from ntlguard.formats.tensors import Tensors
from ntlguard.runners.base import Runner

_WIDEST, _LARGEST = 576, 2**24
_OF_MEDIAN, _DEAD = 0.1, 1e-5
# Shares of the cost. A thief with data can project the quiet noise out, and one with the base all but the head's.
_WHITE_SHARE, _HEAD_SHARE = 0.15, 0.1
# A white gain is at most this many times the one without data.
_MOST_WHITE = 2
# A column whose weights are under this share of the rest gets no quiet noise: other data might wake it.
_WEAK_COLUMN = 0.1
_BATCH, _FEWEST_IMAGES, _SMALL_SIDE = 16, 48, 64
_MOST_IMAGES, _MOST_LARGE_IMAGES = 768, 192


@dataclass(frozen=True)
class Spectrum:
    axes: Tensor
    """Blocks x axes x entries, the quietest first."""
    costs: Tensor
    """Of unit noise along each axis, as the logits' squared change, on other images than those that chose it."""
    white_cost: float

    @property
    def quiet_gains(self) -> Tensor:
        """With a root mean square of 1."""
        live = self.costs[self.costs >= min(_DEAD * self.white_cost / self.costs.numel(), float(self.costs.max()))]
        gains = 1 / (self.costs + _OF_MEDIAN * live.median())
        return gains / gains.square().mean().sqrt()


class _Moments:
    """Of one tensor. Two thirds of the images find the axes, and the rest measure them."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._sizes = tensor, row_sizes(tensor).float()
        self._blocks = -(-tensor[0].numel() // _WIDEST)
        width = -(-tensor[0].numel() // self._blocks)
        self._sums, self._images, self._white = torch.zeros(2, self._blocks, width, width), [0, 0], 0.0

    def add_gradient(self, gradient: Tensor, images: int, *, measures: bool) -> None:
        rows = gradient.flatten(1) * self._sizes * (self._tensor.flatten(1) != 0)
        self._add(rows, images, measures)

    def add_features(self, features: Tensor, *, measures: bool) -> None:
        """A head's gradient has only a row for each class, but its inputs are known for every image."""
        self._add(features * self._sizes.norm() * math.sqrt(1 - 1 / max(2, len(self._sizes))), len(features), measures)

    def _add(self, rows: Tensor, images: int, measures: bool) -> None:
        blocks = self._in_blocks(rows)
        self._sums[int(measures)].baddbmm_(blocks.mT, blocks)
        self._images[measures] += images
        self._white += float(in_kernels(rows.view(-1, *self._tensor.shape[1:])).square().sum())

    def _in_blocks(self, rows: Tensor) -> Tensor:
        padding = self._blocks * self._sums.shape[-1] - rows.shape[1]
        return F.pad(rows, (0, padding)).unflatten(1, (self._blocks, -1)).transpose(0, 1)

    def spectrum(self) -> Spectrum | None:
        """None for a tensor that the logits do not depend on."""
        if not self._sums.isfinite().all() or not self._sums.flatten(1).any(1).all():
            return None
        finding, measuring = (sums / count for sums, count in zip(self._sums, self._images, strict=True))
        columns = F.normalize(self._tensor.flatten(1).float()).square().sum(0, keepdim=True).sqrt()
        is_weak = self._in_blocks(columns)[:, 0] <= _WEAK_COLUMN * columns.mean()
        loud = torch.diag_embed(is_weak * finding.diagonal(dim1=1, dim2=2).sum())
        axes = torch.linalg.eigh((finding + loud).double()).eigenvectors.mT.float()
        costs = (axes @ (measuring + loud) * axes).sum(2).clamp(min=0)
        return Spectrum(axes, costs.double(), self._white / sum(self._images))


def spectra_of(runner: Runner, names: Sequence[str], images: Tensor, features: Tensor | None) -> dict[str, Spectrum]:
    """For those tensors that have gradients. `features` are the head's inputs, for the same images or more."""
    images = images[: _MOST_IMAGES if max(images.shape[-2:]) <= _SMALL_SIDE else _MOST_LARGE_IMAGES]
    if len(images) < _FEWEST_IMAGES:
        return {}
    moments = {name: _Moments(runner.tensors[name]) for name in names if runner.tensors[name].numel() <= _LARGEST}
    others = list(moments)
    if (
        features is not None
        and runner.head in moments
        and features[0].numel() == runner.tensors[runner.head][0].numel()
    ):
        others.remove(runner.head)
        for number, some in enumerate(features.tensor_split(3)):
            moments[runner.head].add_features(some, measures=number == 2)
    for number, (gradients, count) in enumerate(_gradients(runner, others, images)):
        if not gradients:
            return {}
        for name, gradient in gradients.items():
            moments[name].add_gradient(gradient, count, measures=number % 3 == 2)
    found = {name: moments.pop(name).spectrum() for name in list(moments)}
    return {name: spectrum for name, spectrum in found.items() if spectrum and spectrum.white_cost}


def _gradients(runner: Runner, names: Sequence[str], images: Tensor) -> Iterator[tuple[Tensors, int]]:
    """Each image's logits get a random direction, so that the images' gradients add up in squares."""
    generator = torch.Generator().manual_seed(0)

    def along_any(logits: Tensor) -> Tensor:
        directions = torch.randn(logits.shape, generator=generator).sign().to(logits.device)
        return ((logits - logits.mean(1, keepdim=True)) * directions).sum()

    with progress("shaping", len(images), brief=True) as advance:
        for batch in images.split(_BATCH):
            yield runner.gradients(names, batch, along_any), len(batch)
            advance(len(batch))


def shaped(reference: Reference, data: Calibration, most_gain: float) -> Reference:
    """Return the reference with a noise that costs what its plain one would, and is mostly quiet.

    A quiet gain is at most `most_gain`, or as many times more as an adapter's plain gain is over 1.
    """
    # The strength is measured on all the images, so only a few of them may take part in the shaping.
    some = torch.randperm(len(data.images), generator=torch.Generator().manual_seed(0))[: len(data.images) // 4]
    about, head = reference.about, reference.about.head
    spectra = spectra_of(data.runner, about.marked, data.images[some[:_MOST_IMAGES]], data.before.features[some])
    body = [name for name in spectra if name != head] or list(spectra)
    cost = sum(spectra[name].white_cost * reference.gain(name) ** 2 for name in body)
    roots = {name: math.sqrt(reference.tensors[name].numel()) for name in body}
    shares = {name: (1 - _HEAD_SHARE) * root / sum(roots.values()) for name, root in roots.items()}
    gains, shaping = dict(about.gains), {}
    for name, spectrum in spectra.items():
        own, quiet, plain = cost * shares.get(name, _HEAD_SHARE), spectrum.quiet_gains, max(1, reference.gain(name))
        quiet_cost = float((quiet.square() * spectrum.costs).sum())
        gain = min(plain * most_gain, math.sqrt((1 - _WHITE_SHARE) * own / max(quiet_cost, 1e-30)))
        if is_on_pixels(reference.tensors[name]):  # What these images lack, a sharper or noisier camera has.
            gain = 0
        else:
            shaping[name] = Shaping.of(spectrum.axes, gain * quiet)
        gains[name] = min(plain * _MOST_WHITE, math.sqrt((own - gain**2 * quiet_cost) / spectrum.white_cost))
    return replace(reference, about=about.model_copy(update={"gains": gains}), shaping=shaping)
