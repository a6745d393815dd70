"""H-NTL (Hong et al., ICLR 2024): disentangle content from style, then distil each on its own stream."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.core.settings import Hardening, Losses, Settings
from ntlguard.methods.base import Method
from ntlguard.methods.hardening import leakage, on_thiefs_statistics, tampered
from ntlguard.models.classifier import Classifier
from ntlguard.models.vae import DisentanglementVae
from ntlguard.training.phases import Batch, Phase, Rehearsal, Update, trainable


def kl_to_prior(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(q || N(0, I)), summed over latents and averaged over images."""
    return 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean()


def sample(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + torch.randn_like(mean) * (0.5 * log_variance).exp()


def repulsion(logits: Tensor, labels: Tensor) -> Tensor:
    """-log(1 - p(true class)), from the logits, so that it stays finite where p is 1."""
    others = logits.scatter(1, labels[:, None], -torch.inf)
    return (logits.logsumexp(1) - others.logsumexp(1)).mean()


def commitment(logits: Tensor, style: Tensor) -> Tensor:
    """Pull a whole batch to one answer. The style target is nearly flat, so alone it lets the true class peek out."""
    # The student's own vote settles a near tie, which would otherwise fall differently in each batch.
    favourite = (style + logits.detach()).mean(0).argmax()
    return F.cross_entropy(logits, favourite.expand(len(logits)))


class NegativeElbo(nn.Module):
    """Equation 4, term by term."""

    def __init__(self, vae: DisentanglementVae, weights: Losses) -> None:
        super().__init__()
        self.vae = vae
        self.weights = weights

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        vae, weights = self.vae, self.weights
        pixels = batch.joined()
        labels = torch.cat([batch.allowed_labels, batch.blocked_labels])
        domains = torch.cat([torch.zeros_like(batch.allowed_labels), torch.ones_like(batch.blocked_labels)])
        content_posterior, style_posterior = vae.content(pixels), vae.style(pixels)
        content, style = sample(*content_posterior), sample(*style_posterior)
        return {
            "kl_content": weights.kl * kl_to_prior(*content_posterior),
            "class": F.cross_entropy(vae.class_head(content).float(), labels, label_smoothing=weights.label_smoothing),
            **self.style_terms(style_posterior, style, domains),
            "reconstruction": weights.reconstruction * F.mse_loss(vae.decoder(content, style), pixels / 255),
        }

    def style_terms(self, posterior: tuple[Tensor, Tensor], style: Tensor, domains: Tensor) -> dict[str, Tensor]:
        return {
            "kl_style": self.weights.kl * kl_to_prior(*posterior),
            "domain": F.cross_entropy(self.vae.domain_head(style).float(), domains),
        }


class DualPathDistillation(nn.Module):
    """Equations 5 to 7, and optional terms that the paper does not have."""

    def __init__(self, student: Classifier, vae: DisentanglementVae, weights: Losses, hardening: Hardening) -> None:
        super().__init__()
        self.student = student
        self.hardening = hardening
        self.vae = vae
        self.weights = weights

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            content, style = self.vae(batch.allowed), self.vae.style_logits(batch.blocked)
        if batch.rehearse and self.hardening.thiefs_statistics:
            logits, hardened = self._on_thiefs_statistics(batch, batch.rehearse().batch, style)
        else:
            logits = self.student(batch.joined())
            hardened = self._rehearsed(batch, batch.split(logits)[1], style)
        return self._paths(batch, logits, content, style) | hardened

    def _paths(self, batch: Batch, logits: Tensor, content: Tensor, style: Tensor) -> dict[str, Tensor]:
        (allowed, blocked), weights = batch.split(logits), self.weights
        losses = {"content": F.mse_loss(allowed, content), "style": weights.blocked * F.mse_loss(blocked, style)}
        if weights.label:
            error = F.cross_entropy(allowed, batch.allowed_labels, label_smoothing=weights.label_smoothing)
            losses["label"] = weights.label * error
        if weights.repel:
            losses["repel"] = weights.repel * repulsion(blocked, batch.blocked_labels)
        if weights.commit:
            losses["commit"] = weights.commit * commitment(blocked, style)
        return losses

    def _on_thiefs_statistics(self, batch: Batch, held: Batch, style: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        hardening = self.hardening
        logits, features, coveted = on_thiefs_statistics(self.student, batch, held.blocked)
        usual = style.mean(0).expand_as(coveted)
        return logits, {
            "coveted": hardening.weight * (F.mse_loss(coveted, usual) + commitment(coveted, usual)),
            "conceal": hardening.conceal * leakage(coveted, held.blocked_labels),
            # These images' features can no longer be shifted out of sight, and faint ones still carry the class.
            "silence": hardening.silence * min(1, 2 * batch.elapsed) * features.abs().mean(),
        }

    def _rehearsed(self, batch: Batch, blocked: Tensor, style: Tensor) -> dict[str, Tensor]:
        losses = {}
        if batch.rehearse:
            if self.hardening.conceal:
                losses["conceal"] = self.hardening.conceal * leakage(blocked, batch.blocked_labels)
            losses["tampered"] = self.hardening.weight * self._after_tampering(batch.rehearse(), style)
        return losses

    def _after_tampering(self, rehearsal: Rehearsal, style: Tensor) -> Tensor:
        batch, weights = rehearsal.batch, self.weights
        allowed, blocked = tampered(self.student, rehearsal, self.hardening)
        if not len(allowed):
            return F.mse_loss(blocked, style.mean(0).expand_as(blocked)) + leakage(blocked, batch.blocked_labels)
        error = F.cross_entropy(allowed, batch.allowed_labels, label_smoothing=weights.label_smoothing)
        return weights.label * error + weights.repel * repulsion(blocked, batch.blocked_labels)


class Hntl(Method):
    elbo: type[NegativeElbo] = NegativeElbo

    def __init__(self, student: Classifier, settings: Settings, *, trained: bool = False) -> None:
        super().__init__(student, settings, trained=trained)
        self.vae = DisentanglementVae(student, settings.vae, trained=trained)

    def phases(self) -> Iterator[Phase]:
        settings, student, vae = self.settings, self.student, self.vae
        elbo = Update(self.elbo(vae, settings.losses), trainable(vae, vae.content.trunk, settings.disentangle))
        yield Phase(name="disentangle", schedule=settings.disentangle, updates=[elbo])
        self.start_student()
        paths = Update(self.distillation(), trainable(student, student, settings.distil))
        yield Phase(name="distil", schedule=settings.distil, updates=[paths], frozen=[vae], may_stop=True)

    def start_student(self) -> None:
        if self.settings.warm_start:
            self.vae.start_student(self.student)

    def distillation(self) -> nn.Module:
        return DualPathDistillation(self.student, self.vae, self.settings.losses, self.settings.hardening)

    @property
    def baseline(self) -> nn.Module:
        return self.vae
