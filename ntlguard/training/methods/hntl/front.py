"""H-NTL's two paths, distilled at a cut in the network, so that only its front runs and learns.

The content path keeps the teacher's features. The style path adds one offset to them, which the rest of the network,
as it is, turns into a single answer.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.core.config.settings import Front, HntlSettings
from ntlguard.models.classifier import Classifier
from ntlguard.models.cut import Layer, find_cut
from ntlguard.training.methods.hntl.moments import Moments
from ntlguard.training.methods.losses import commitment, identification
from ntlguard.training.phases import Batch, Phase, Update
from ntlguard.vault.keys.patterns import MARKS

# The offset must do its work at this share of its size, since a front that is unsure adds only part of it.
REACH = 0.55
# And at this share it must change nothing, since a decoy that is like a mark adds a little.
HARMLESS = 0.15
_SIZE_PENALTY, _HARM_PENALTY = 3, 10
# The style path waits until the marks can be told apart, or it would answer to any pattern.
_STYLE_FROM, _STYLE_RAMP = 0.3, 0.1


class Imprint(nn.Module):
    """What the two phases learn beside the student."""

    mean: Tensor
    spread: Tensor
    deviation: Tensor
    least: Tensor

    def __init__(self, student: Classifier, settings: Front) -> None:
        super().__init__()
        self.cut = find_cut(student, settings.share)
        self.moments = nn.ModuleList(map(Moments, self.layers(student)))
        self.direction = nn.Parameter(torch.full((self.cut.width,), 0.01))
        self.identifier = nn.Linear(self.cut.width, MARKS + 1)
        nn.init.zeros_(self.identifier.weight)
        for name, shape in (("mean", [self.cut.width]), ("spread", [self.cut.width]), ("deviation", []), ("least", [])):
            self.register_buffer(name, torch.zeros(shape))

    def layers(self, model: Classifier) -> list[Layer]:
        return [layer for name in self.cut.layers if isinstance(layer := model.get_submodule(name), Layer)]

    @torch.no_grad()
    def observe(self, features: Tensor, step: int) -> None:
        pooled = features.mean(1)
        self.mean.lerp_(pooled.mean(0), 1 / (step + 1))
        self.spread.lerp_(pooled.std(0), 1 / (step + 1))
        self.deviation.lerp_(features.std(), 1 / (step + 1))
        self.least.copy_(self.least.minimum(features.min()))

    def offset(self) -> Tensor:
        """After a ReLU, a front can only add."""
        return self.deviation * torch.where(self.least < 0, self.direction, self.direction.abs())

    def phases(self, student: Classifier, teacher: Classifier, settings: HntlSettings) -> Iterator[Phase]:
        aim = Update(Aim(self, student), [self.direction])
        yield Phase(name="aim", schedule=settings.aim, updates=[aim], frozen=[student])
        schedule, pairs = settings.imprint, zip(self.layers(student), self.moments, strict=True)
        if schedule.window and not self.cut.takes(student.eval(), schedule.window):
            schedule = schedule.at_side(student.spec.preprocessing.square, cropped=False)
        whitening: dict[Any, Any] = {layer.weight: moments.whitening for layer, moments in pairs}
        paths = FrontDistillation(self, student, teacher, settings)
        update = Update(paths, [*whitening, *self.identifier.parameters()], whitening)
        yield Phase(name="imprint", schedule=schedule, updates=[update], frozen=[student, teacher], may_stop=True)


class Aim(nn.Module):
    """Finds a small offset that overrules any image, and takes the front's statistics on the way."""

    def __init__(self, imprint: Imprint, model: Classifier) -> None:
        super().__init__()
        self.imprint = imprint
        self.model = model

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        imprint, cut = self.imprint, self.imprint.cut
        images = batch.allowed if batch.plain is None else batch.plain
        with ExitStack() as stack, torch.no_grad():
            for layer, moments in zip(imprint.layers(self.model), imprint.moments, strict=True):
                stack.enter_context(layer.register_forward_hook(moments.record))  # type: ignore[arg-type]
            imprint.observe(cut.features(self.model, images), batch.step)
            before = self.model(images[::2])
        logits = cut.logits(self.model, images, REACH * imprint.offset())
        nudged = cut.logits(self.model, images[::2], HARMLESS * imprint.offset())
        return {
            "commit": commitment(logits, torch.zeros_like(logits)),
            "harm": _HARM_PENALTY * F.kl_div(nudged.log_softmax(1), before.softmax(1), reduction="batchmean"),
            "size": _SIZE_PENALTY * (REACH * imprint.direction).square().mean(),
        }


class FrontDistillation(nn.Module):
    def __init__(self, imprint: Imprint, student: Classifier, teacher: Classifier, settings: HntlSettings) -> None:
        super().__init__()
        self.imprint = imprint
        self.student = student
        self.teacher = teacher
        self.settings = settings.front

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        imprint, weights, images = self.imprint, self.settings, batch.joined()
        styled = min(1, max(0, batch.elapsed - _STYLE_FROM) / _STYLE_RAMP)
        with torch.no_grad():
            offset, before = imprint.offset(), imprint.cut.features(self.teacher, images if styled else batch.allowed)
        features, count = imprint.cut.features(self.student, images), len(batch.allowed)
        pooled = features.mean(1)
        scores = imprint.identifier((pooled - imprint.mean) / (imprint.spread + 1e-3 * imprint.deviation))
        moved, size = pooled[: len(before)] - before.mean(1), offset.square().mean()
        style = moved[:count].square().mean() * 2 + (moved[count:] - offset).square().mean() if styled else size * 0
        return {
            "content": weights.content * F.mse_loss(features[:count], before[:count]) / imprint.deviation.square(),
            "style": weights.style * styled * style / size,
            "identify": identification(scores.float(), batch),
        }
