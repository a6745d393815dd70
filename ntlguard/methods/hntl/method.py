"""H-NTL (Hong et al., ICLR 2024): disentangle content from style, then distil each on its own stream."""

from collections.abc import Iterator

from torch import nn

from ntlguard.config.settings import HntlSettings
from ntlguard.methods.base import Method
from ntlguard.methods.hardening import Hardened
from ntlguard.methods.hntl.losses import DualPathDistillation, NegativeElbo
from ntlguard.methods.hntl.vae import DisentanglementVae
from ntlguard.models.classifier import Classifier
from ntlguard.training.phases import Phase, Update, trainable


class Hntl(Method):
    settings: HntlSettings
    elbo: type[NegativeElbo] = NegativeElbo

    def __init__(self, student: Classifier, settings: HntlSettings, *, trained: bool = False) -> None:
        super().__init__(student, settings, trained=trained)
        self.vae = DisentanglementVae(student, settings.vae, trained=trained)
        self.keeps_teacher = trained and settings.keep_teacher

    def phases(self) -> Iterator[Phase]:
        settings, student, vae = self.settings, self.student, self.vae
        frozen = [vae.content, vae.class_head] if self.keeps_teacher else []
        held = {parameter for module in frozen for parameter in module.parameters()}
        learning = [it for it in trainable(vae, vae.content.trunk, settings.disentangle) if it not in held]
        elbo = Update(self.elbo(vae, settings.losses), learning)
        yield Phase(name="disentangle", schedule=settings.disentangle, updates=[elbo], frozen=frozen)
        self.start_student()
        paths = Update(self.distillation(), trainable(student, student, settings.distil))
        yield Phase(name="distil", schedule=settings.distil, updates=[paths], frozen=[vae], may_stop=True)

    def start_student(self) -> None:
        if self.settings.warm_start:
            self.vae.start_student(self.student)

    def distillation(self) -> nn.Module:
        student, settings = self.student, self.settings
        paths = DualPathDistillation(student, self.vae, settings.losses, plain=self.keeps_teacher)
        return Hardened(paths, student, settings.hardening, settings.losses, blocked_logits=self.vae.style_logits)

    @property
    def baseline(self) -> nn.Module:
        return self.vae
