"""CUTI-Domain (Wang et al., CVPR 2023): fail on the blocked stream, and on a domain made up close to the source."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.core.config.settings import CutiSettings
from ntlguard.models.classifier import Classifier
from ntlguard.models.cut import Cut, find_cut
from ntlguard.training.methods.pretrained import PretrainThenProtect
from ntlguard.training.phases import Batch

_LEAST_VARIANCE = 1e-5


def style_of(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation over an image's places. The features are N x places x channels."""
    mean = features.mean(1, keepdim=True)
    return mean, ((features - mean).square().mean(1, keepdim=True) + _LEAST_VARIANCE).sqrt()


class StyleFusion(nn.Module):
    """The CUTI-domain generator: one image's content, under a learnt map of another's style."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shift, self.scale = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, content: Tensor, source: Tensor) -> Tensor:
        (own_mean, own_deviation), (mean, deviation) = style_of(content), style_of(source)
        return (content - own_mean) / own_deviation * self.scale(deviation) + self.shift(mean)


class Isolation(nn.Module):
    """Copies of allowed images become the CUTI-domain on their way through the student. The generators do not ship."""

    def __init__(self, student: Classifier, settings: CutiSettings) -> None:
        super().__init__()
        self.student = student
        self.settings = settings
        self.cuts = _stages(student, settings.cuti.generators)
        self.generators = nn.ModuleList(StyleFusion(cut.width) for cut in self.cuts)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        count, smoothing = min(len(batch.allowed), len(batch.blocked)), self.settings.losses.label_smoothing
        with ExitStack() as stack:
            for cut, generator in zip(self.cuts, self.generators, strict=True):
                stack.enter_context(cut.changing(self.student, partial(_fused, generator, count)))
            logits = self.student(torch.cat([batch.joined(), batch.allowed[-count:]]))
        allowed, blocked = batch.split(logits[:-count])
        return {
            "label": F.cross_entropy(allowed, batch.allowed_labels, label_smoothing=smoothing),
            "isolated": self._failure(logits[-count:], batch.allowed_labels[-count:]),
            "blocked": self._failure(blocked, batch.blocked_labels),
        }

    def _failure(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The paper takes the two by turns, so each weighs a half."""
        cuti = self.settings.cuti
        return -(cuti.scale * F.cross_entropy(logits, labels)).clamp(max=cuti.cap) / 2


def _fused(generator: nn.Module, count: int, features: Tensor) -> Tensor:
    """The last `count` images take their styles from the first."""
    return torch.cat([features[:-count], generator(features[-count:], features[:count]).to(features.dtype)])


def _stages(model: Classifier, most: int) -> list[Cut]:
    """Spread over the network's depth. Where an image is a single vector, it has no style."""
    side = model.spec.preprocessing.square
    cuts = dict.fromkeys(find_cut(model, (number + 1) / (most + 1)) for number in range(most))
    return [cut for cut in cuts if cut.features(model, torch.zeros(1, 3, side, side)).shape[1] > 1]


class Cuti(PretrainThenProtect):
    settings: CutiSettings

    def __init__(self, student: Classifier, settings: CutiSettings, *, trained: bool = False) -> None:
        super().__init__(student, settings, trained=trained)
        self.isolation = Isolation(student, settings)

    def objective(self) -> nn.Module:
        return self.isolation
