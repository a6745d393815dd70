"""Losses that rehearse a thief's attacks."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ntlguard.augment.handling import noise_like
from ntlguard.core.settings import Hardening
from ntlguard.models.batch_norm import recalibrated
from ntlguard.models.classifier import Classifier
from ntlguard.training.phases import Batch, Rehearsal

LEAST_PRUNED = 0.3
# How far the statistics move, before clipping to 0 and 1. With no rehearsal at 0, the class comes out at the other end.
MOVES = (-0.5, 2.0)
# A threshold for pruning is read off about this many weights of a tensor.
_SAMPLE = 4096
# Keeps the gradient finite where a logit hardly varies.
_LEAST_VARIANCE = 1e-4
_STATISTICS_MOMENTUM = 0.05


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


def on_thiefs_statistics(model: Classifier, batch: Batch, coveted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The logits of both streams, joined, and the features and the logits of `coveted`.

    Every BatchNorm layer goes by `coveted` alone, and stores that: a thief who estimates it again gains nothing.
    """
    pixels, count = torch.cat([coveted, batch.joined()]), len(coveted)
    with recalibrated(model, count, 1, momentum=_STATISTICS_MOMENTUM):
        features, logits = model.embed_and_classify(pixels)
    return logits[count:], features[:count].float(), logits[:count]


def tampered(model: nn.Module, rehearsal: Rehearsal, settings: Hardening) -> tuple[Tensor, Tensor]:
    """Both streams' logits after one of a thief's changes, drawn by chance. The model stays as it is."""
    if torch.rand(()) < settings.pruning:
        weights, moved = _pruned(model, settings.most_pruned), 0.0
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


def _pruned(model: nn.Module, most: float) -> dict[str, Tensor]:
    """Without the smallest weights, of each layer or of them all."""
    share = float(torch.empty(()).uniform_(LEAST_PRUNED, most))
    weights = {name: weight for name, weight in model.named_parameters() if weight.ndim > 1}
    groups = [weights] if torch.rand(()) < 0.5 else [{name: weight} for name, weight in weights.items()]
    kept: dict[str, Tensor] = {}
    for group in groups:
        sizes = [weight.detach().abs() for weight in group.values()]
        stride = sum(size.numel() for size in sizes) // _SAMPLE | 1
        least = torch.cat([size.flatten()[::stride] for size in sizes]).quantile(share)
        kept |= {name: weight * (size > least) for (name, weight), size in zip(group.items(), sizes, strict=True)}
    return kept
