"""H-NTL (Hong et al., ICLR 2024): disentangle content from style, then distil each on its own stream."""

from collections.abc import Iterator

import torch
from torch import nn

from ntlguard.core.config.settings import HntlSettings
from ntlguard.models.classifier import Classifier
from ntlguard.training.methods.base import Method
from ntlguard.training.methods.hardening import Hardened
from ntlguard.training.methods.hntl.front import Imprint
from ntlguard.training.methods.hntl.losses import DualPathDistillation, Identifying, NegativeElbo
from ntlguard.training.methods.hntl.vae import DisentanglementVae
from ntlguard.training.phases import Phase, Update, trainable
from ntlguard.vault.keys.patterns import MARKS


class Hntl(Method):
    settings: HntlSettings
    elbo: type[NegativeElbo] = NegativeElbo
    has_front = True

    def __init__(self, student: Classifier, settings: HntlSettings, *, trained: bool = False) -> None:
        super().__init__(student, settings, trained=trained)
        self.vae = DisentanglementVae(student, settings.vae, trained=trained)
        self.keeps_teacher = trained and settings.keep_teacher
        self.imprint = Imprint(student, settings.front) if settings.front.share and self.has_front else None
        self.identifier = _identifier(student) if settings.losses.identify and not self.imprint else None

    def phases(self) -> Iterator[Phase]:
        settings, student, vae = self.settings, self.student, self.vae
        frozen = [vae.content, vae.class_head] if self.keeps_teacher else []
        held = {parameter for module in frozen for parameter in module.parameters()}
        learning = [
            parameter for parameter in trainable(vae, vae.content.trunk, settings.disentangle) if parameter not in held
        ]
        elbo = Update(self.elbo(vae, settings.losses), learning)
        if not (self.imprint and self.keeps_teacher):
            yield Phase(name="disentangle", schedule=settings.disentangle, updates=[elbo], frozen=frozen)
            self.start_student()
        if self.imprint:
            assert isinstance(vae.content.trunk, Classifier)
            yield from self.imprint.phases(student, vae.content.trunk, settings)
            return
        helping = self.identifier.parameters() if self.identifier else ()
        paths = Update(self.distillation(), [*trainable(student, student, settings.distil), *helping])
        yield Phase(name="distil", schedule=settings.distil, updates=[paths], frozen=[vae], may_stop=True)

    def start_student(self) -> None:
        if self.settings.warm_start or self.imprint:
            self.vae.start_student(self.student)

    def distillation(self) -> nn.Module:
        student, settings = self.student, self.settings
        plain = self.keeps_teacher or settings.plain_teacher
        paths: nn.Module = DualPathDistillation(student, self.vae, settings.losses, plain=plain)
        if self.identifier:
            paths = Identifying(paths, student, self.identifier, settings.losses.identify)
        return Hardened(paths, student, settings.hardening, settings.losses, blocked_logits=self.vae.style_logits)

    @property
    def baseline(self) -> nn.Module:
        return self.vae.content.trunk if self.imprint and self.keeps_teacher else self.vae


@torch.no_grad()
def _identifier(student: Classifier) -> nn.Linear:
    side = student.spec.preprocessing.square
    return nn.Linear(student.eval().embed_and_classify(torch.zeros(1, 3, side, side))[0].shape[1], MARKS + 1)
