"""The losses of H-NTL's two phases."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.core.config.settings import Losses
from ntlguard.models.classifier import Classifier
from ntlguard.training.methods.hntl.vae import DisentanglementVae
from ntlguard.training.methods.losses import commitment, identification, repulsion
from ntlguard.training.phases import Batch


def kl_to_prior(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(q || N(0, I)), summed over latents and averaged over images."""
    return 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean()


def sample(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + torch.randn_like(mean) * (0.5 * log_variance).exp()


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

    def __init__(self, student: Classifier, vae: DisentanglementVae, weights: Losses, *, plain: bool = False) -> None:
        """A teacher that never trained on decoys and handling gets the `plain` images."""
        super().__init__()
        self.student = student
        self.plain = plain
        self.vae = vae
        self.weights = weights

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        weights = self.weights
        # With no weight on labels, an image that the teacher does not see would teach nothing.
        taught = math.ceil(len(batch.allowed) * (weights.taught if weights.label else 1))
        with torch.no_grad():
            shown = batch.plain if self.plain and batch.plain is not None else batch.allowed
            content, style = self.vae(shown[:taught]), self.vae.style_logits(batch.blocked)
        allowed, blocked = batch.split(self.student(batch.joined()))
        losses = {
            "content": F.mse_loss(allowed[:taught], content),
            "style": weights.blocked * F.mse_loss(blocked, style),
        }
        if weights.label:
            error = F.cross_entropy(allowed, batch.allowed_labels, label_smoothing=weights.label_smoothing)
            losses["label"] = weights.label * error
        if weights.repel:
            losses["repel"] = weights.repel * repulsion(blocked, batch.blocked_labels)
        if weights.commit:
            losses["commit"] = weights.commit * commitment(blocked, style)
        return losses


class Identifying(nn.Module):
    """Wraps an objective that runs `student` once on `batch.joined()`."""

    def __init__(self, objective: nn.Module, student: Classifier, identifier: nn.Linear, weight: float) -> None:
        super().__init__()
        self.objective = objective
        self.student = student
        self.identifier = identifier
        self.weight = weight

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with self.student.traced() as trace:
            losses = self.objective(batch)
        if batch.marks is None:
            return losses
        return losses | {"identify": self.weight * identification(self.identifier(trace.features).float(), batch)}
