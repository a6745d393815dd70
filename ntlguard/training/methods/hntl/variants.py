"""H-NTL with the domain as the cause of the style (its appendix E.2), and the two ablations of its Table 3."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.core.config.settings import HntlSettings
from ntlguard.models.classifier import Classifier
from ntlguard.training.methods.hntl.losses import NegativeElbo, kl_to_prior
from ntlguard.training.methods.hntl.method import Hntl
from ntlguard.training.methods.hntl.vae import DisentanglementVae, DomainPrior
from ntlguard.training.phases import Batch


class DomainToStyleElbo(NegativeElbo):
    """Equation 12: nothing predicts the domain. The style factor is drawn to its domain's own prior instead."""

    def style_terms(self, posterior: tuple[Tensor, Tensor], style: Tensor, domains: Tensor) -> dict[str, Tensor]:
        prior = self.vae.domain_head
        assert isinstance(prior, DomainPrior)
        mean, log_variance = prior.mean[domains], prior.log_variance[domains]
        standardised = (posterior[0] - mean) * (-0.5 * log_variance).exp(), posterior[1] - log_variance
        return {"kl_style": self.weights.kl * kl_to_prior(*standardised)}


class HntlD2s(Hntl):
    elbo = DomainToStyleElbo

    def __init__(self, student: Classifier, settings: HntlSettings, *, trained: bool = False) -> None:
        super().__init__(student, settings, trained=trained)
        self.vae.domain_head = DomainPrior(self.vae.class_head.in_features)


class _OnePath(nn.Module):
    def __init__(self, student: Classifier, vae: DisentanglementVae) -> None:
        super().__init__()
        self.student = student
        self.vae = vae


class ContentPath(_OnePath):
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            content = self.vae(batch.allowed)
        return {"content": F.mse_loss(self.student(batch.allowed), content)}


class StylePath(_OnePath):
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            style = self.vae.style_logits(batch.blocked)
        return {"style": F.mse_loss(self.student(batch.blocked), style)}


class WithoutStyle(Hntl):
    """Equation 5 alone, so nothing is blocked."""

    has_front = False

    def distillation(self) -> nn.Module:
        return ContentPath(self.student, self.vae)


class WithoutContent(Hntl):
    """Equation 6 alone, so nothing works."""

    has_front = False

    def start_student(self) -> None:
        """A warm start would bring the content factor in after all."""

    def distillation(self) -> nn.Module:
        return StylePath(self.student, self.vae)
