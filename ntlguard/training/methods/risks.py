"""The loss on the labelled images: plain, with Fishr's penalty, or sharpness-aware."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from ntlguard.data.dataset import UNLABELLED
from ntlguard.models.classifier import Classifier
from ntlguard.training.phases import Batch

Assessment = tuple[Tensor, Tensor, dict[str, Tensor]]
"""Both streams' features and logits, and named losses."""

FISHR_MOMENTUM = 0.95
# The share of a phase before Fishr's penalty begins, as in DomainBed's defaults.
FISHR_START = 0.3


def _labels(batch: Batch) -> Tensor:
    return torch.cat([batch.allowed_labels, batch.blocked_labels])


class Risk(nn.Module):
    """Cross-entropy over every image of both streams that has a label."""

    def __init__(self, model: Classifier, smoothing: float) -> None:
        super().__init__()
        self.model = model
        self.smoothing = smoothing

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.assess(batch)[2]

    def assess(self, batch: Batch) -> Assessment:
        features, logits = map(batch.without_context, self.model.embed_and_classify(batch.joined()))
        return features, logits, {"label": self.error(logits, batch)}

    def error(self, logits: Tensor, batch: Batch) -> Tensor:
        return F.cross_entropy(logits, _labels(batch), ignore_index=UNLABELLED, label_smoothing=self.smoothing)


def uphill(model: nn.Module, loss: Tensor, radius: float) -> dict[str, Tensor]:
    """The weights that learn, moved `radius` up the slope of `loss`, as in SAM (Foret et al., ICLR 2021)."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    slopes = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    reach = radius / (nn.utils.get_total_norm(slopes) + 1e-12)
    return {name: weight + reach * slope for (name, weight), slope in zip(weights.items(), slopes, strict=True)}


class SmoothRisk(Risk):
    """SDAT's (Rangwani et al., ICML 2022). The class loss alone chooses the weights at which all losses are taken."""

    def __init__(self, model: Classifier, smoothing: float, radius: float) -> None:
        super().__init__(model, smoothing)
        self.radius = radius

    def assess(self, batch: Batch) -> Assessment:
        images = batch.joined()
        weights = uphill(self.model, self.error(batch.without_context(self.model(images)), batch), self.radius)
        with self.model.traced() as trace:
            functional_call(self.model, weights, (images,))
        features, logits = map(batch.without_context, (trace.features, trace.logits))
        return features, logits, {"label": self.error(logits, batch)}


def gradient_variances(features: Tensor, logits: Tensor, labels: Tensor, members: Tensor) -> Tensor:
    """Of single images' gradients for the head's weights and then its bias, within each row of `members`."""
    errors = logits.softmax(1) - (labels[:, None] == torch.arange(logits.shape[1], device=labels.device)).float()
    inputs, shares = F.pad(features, (0, 1), value=1), members / members.sum(1, keepdim=True).clamp(min=1)

    def mean(power: int) -> Tensor:
        return (shares[:, None] * errors.T**power) @ inputs**power

    return mean(2) - mean(1).square()


class FishrRisk(Risk):
    """Rame et al., ICML 2022: the labelled domains should agree on how much each of the head's gradients varies."""

    running: Tensor

    def __init__(self, model: Classifier, smoothing: float, weight: float, domains: int) -> None:
        super().__init__(model, smoothing)
        self.weight = weight
        classes, width = model.head().weight.flatten(1).shape
        self.register_buffer("running", torch.zeros(domains, classes, width + 1))

    def assess(self, batch: Batch) -> Assessment:
        assert batch.domains is not None
        features, logits, losses = super().assess(batch)
        labels, domains = _labels(batch), torch.arange(len(self.running), device=logits.device)
        members = ((batch.domains == domains[:, None]) & (labels != UNLABELLED)).float()
        with torch.autocast(logits.device.type, enabled=False):
            running = self.running.lerp(
                gradient_variances(features.float(), logits, labels, members), 1 - FISHR_MOMENTUM
            )
        self.running = running.detach()
        present = members.any(1).float()
        shares = (present / present.sum())[:, None, None]
        # Only this step's part of the running mean has a gradient, so it is scaled back to full size.
        gaps = (running - (shares * running).sum(0)) / (1 - FISHR_MOMENTUM)
        penalty = (shares * gaps.square()).sum(0).mean()
        return features, logits, losses | {"fishr": (batch.elapsed >= FISHR_START) * self.weight * penalty}
