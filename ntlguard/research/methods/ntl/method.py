"""NTL (Wang et al., ICLR 2022): raise the blocked stream's error, and the distance between the streams' features."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.core.config.settings import NtlSettings, Schedule
from ntlguard.models.classifier import Classifier
from ntlguard.research.methods.ntl.gan import Synthesiser
from ntlguard.research.methods.ntl.mmd import mmd
from ntlguard.training.methods.pretrained import PretrainThenProtect
from ntlguard.training.phases import Batch, Phase


class NtlLoss(nn.Module):
    def __init__(self, student: Classifier, settings: NtlSettings, synthesiser: Synthesiser | None) -> None:
        super().__init__()
        self.student = student
        self.settings = settings
        self.synthesiser = synthesiser

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        settings, ntl = self.settings, self.settings.ntl
        cap = ntl.cap
        if self.synthesiser:
            # As in the authors' code for ten classes. Under a low cap, a domain that lies between the streams may pass.
            cap *= settings.gan.cap_factor
            count = round(settings.gan.share * len(batch.blocked))
            made = self.synthesiser(batch.blocked_labels[:count], batch.step)
            # Made images get no handling. If the source did, a smoothed image would count as allowed.
            allowed = batch.allowed if batch.plain is None or count < len(batch.blocked) else batch.plain
            batch = replace(batch, allowed=allowed, blocked=torch.cat([made, batch.blocked[count:]]))
        features, logits = self.student.embed_and_classify(batch.joined())
        allowed, blocked = batch.split(logits)
        # The KL divergence from a one-hot label is the cross-entropy.
        error = (ntl.scale * F.cross_entropy(blocked, batch.blocked_labels)).clamp(max=cap)
        distance = (ntl.scale * mmd(*batch.split(features))).clamp(max=ntl.cap)
        return {
            "label": F.cross_entropy(allowed, batch.allowed_labels, label_smoothing=settings.losses.label_smoothing),
            "blocked": -error * distance,
        }


class Ntl(PretrainThenProtect):
    settings: NtlSettings

    def __init__(self, student: Classifier, settings: NtlSettings, *, trained: bool = False) -> None:
        super().__init__(student, settings, trained=trained)
        self.synthesiser = Synthesiser(student.spec, settings) if settings.gan.share else None

    def before_protection(self) -> Iterator[Phase]:
        yield from super().before_protection()
        if self.synthesiser:
            yield from self.synthesiser.phases()

    def start_student(self) -> Schedule:
        """Afresh, with both phases' steps: in a trained model, both factors of the product start near 0 and stay."""
        first, second = self.settings.disentangle, self.settings.distil
        if self.trained or first.steps is None or second.steps is None:
            return second
        return second.model_copy(update={"steps": first.steps + second.steps})

    def helpers(self) -> list[nn.Module]:
        return [self.synthesiser] if self.synthesiser else []

    def objective(self) -> nn.Module:
        return NtlLoss(self.student, self.settings, self.synthesiser)
