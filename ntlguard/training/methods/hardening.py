"""Hardening: a wrapper that adds rehearsals of a thief's attacks to any objective."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from ntlguard.core.config.settings import Hardening, Losses
from ntlguard.data.augment.handling import noise_like
from ntlguard.models.batch_norm import recalibrated
from ntlguard.models.classifier import Classifier
from ntlguard.models.pruning import pruned
from ntlguard.training.methods.losses import commitment, repulsion
from ntlguard.training.phases import Batch, Rehearsal

LEAST_PRUNED = 0.3
# How far the statistics move, before clipping to 0 and 1. With no rehearsal at 0, the class comes out at the other end.
MOVES = (-0.5, 2.0)
# A threshold for pruning is read off about this many weights of a tensor.
_SAMPLE = 4096
# Keeps the gradient finite where a logit hardly varies.
_LEAST_VARIANCE = 1e-4
_STATISTICS_MOMENTUM = 0.05


class Hardened(nn.Module):
    """Wraps an objective that runs `student` once on `batch.joined()`. It acts in the steps that offer a rehearsal.

    `blocked_logits` gives what the objective wants of blocked images. Without it, that is the same for every class.
    """

    def __init__(
        self,
        objective: nn.Module,
        student: Classifier,
        settings: Hardening,
        weights: Losses,
        blocked_logits: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.objective = objective
        self.student = student
        self.settings = settings
        self.weights = weights
        self.blocked_logits = blocked_logits

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if batch.rehearse is None:
            return self.objective(batch)
        if self.settings.thiefs_statistics:
            return self._on_thiefs_statistics(batch, batch.rehearse().batch)
        with self.student.traced() as trace:
            losses = self.objective(batch)
        if self.settings.conceal:
            losses["conceal"] = self.settings.conceal * leakage(batch.split(trace.logits)[1], batch.blocked_labels)
        return losses | {"tampered": self.settings.weight * self._after_tampering(batch, batch.rehearse())}

    def _on_thiefs_statistics(self, batch: Batch, theirs: Batch) -> dict[str, Tensor]:
        """Every BatchNorm layer goes by the attacker's images alone, so a thief who re-estimates it gains nothing."""
        settings, count = self.settings, len(theirs.blocked)
        with recalibrated(self.student, count, 1, momentum=_STATISTICS_MOMENTUM), self.student.traced() as trace:
            losses = self.objective(replace(batch, context=theirs.blocked))
        features, logits = trace.features[:count].float(), trace.logits[:count]
        usual = self._usual(batch, logits)
        return losses | {
            "coveted": settings.weight * (F.mse_loss(logits, usual) + commitment(logits, usual)),
            "conceal": settings.conceal * leakage(logits, theirs.blocked_labels),
            # These images' features can no longer be shifted out of sight, and faint ones still carry the class.
            "silence": settings.silence * min(1, 2 * batch.elapsed) * features.abs().mean(),
        }

    def _after_tampering(self, batch: Batch, rehearsal: Rehearsal) -> Tensor:
        drawn, weights = rehearsal.batch, self.weights
        allowed, blocked = tampered(self.student, rehearsal, self.settings)
        if not len(allowed):
            return F.mse_loss(blocked, self._usual(batch, blocked)) + leakage(blocked, drawn.blocked_labels)
        error = F.cross_entropy(allowed, drawn.allowed_labels, label_smoothing=weights.label_smoothing)
        return weights.label * error + weights.repel * repulsion(blocked, drawn.blocked_labels)

    @torch.no_grad()
    def _usual(self, batch: Batch, like: Tensor) -> Tensor:
        """The logits that the blocked stream should have on average, once for each row of `like`."""
        if self.blocked_logits is None:
            return torch.zeros_like(like)
        return self.blocked_logits(batch.blocked).mean(0).expand_as(like)


def leakage(logits: Tensor, labels: Tensor) -> Tensor:
    """How much standardised logits say of the class, under any naming of the classes. Near 0 where they say nothing.

    A blocked image's logits may all but vanish and still lean to its class, which standardising brings out again.
    """
    centred = logits - logits.mean(0)
    scores = centred * (centred.square().mean(0) + _LEAST_VARIANCE).rsqrt()
    count, classes = scores.shape
    # Images of one class should be no more alike than any two.
    twins = (labels[:, None] == labels) & ~torch.eye(count, dtype=torch.bool, device=labels.device)
    likeness = ((scores @ scores.T / classes + 1 / max(count - 1, 1)) * twins).sum() / twins.sum().clamp(min=1)
    # With many classes a batch has few such pairs, so the true class's own score is held down too.
    return likeness + scores.gather(1, labels[:, None]).mean().square()


def tampered(model: nn.Module, rehearsal: Rehearsal, settings: Hardening) -> tuple[Tensor, Tensor]:
    """Both streams' logits after one of a thief's changes, drawn by chance. The model stays as it is."""
    if rehearsal.untouched:
        weights, moved = {}, 0.0
    elif torch.rand(()) < settings.pruning:
        share = float(torch.empty(()).uniform_(LEAST_PRUNED, settings.most_pruned))
        weights, moved = pruned(model, share, per_layer=bool(torch.rand(()) >= 0.5), sample=_SAMPLE), 0.0
    else:
        weights, moved = _drifted(model, settings.drift), float(torch.empty(()).uniform_(*MOVES).clamp(0, 1))
    with recalibrated(model, rehearsal.seen, moved):
        return rehearsal.batch.split(functional_call(model, weights, (rehearsal.batch.joined(),)))


def _drifted(model: nn.Module, most: float) -> dict[str, Tensor]:
    """Under noise in proportion to each tensor's size, which stands in for fine-tuning."""
    drift = most * float(torch.rand(()))
    return {
        name: weight + drift * weight.square().mean().sqrt() * noise_like(weight)
        for name, weight in model.named_parameters()
        if weight.ndim > 1 and most
    }
