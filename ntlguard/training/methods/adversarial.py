"""Adversarial alignment of domains' features, which `adapt` and the audit's NCI attack share."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.models.classifier import Classifier
from ntlguard.training.methods.consistency import Consistency
from ntlguard.training.methods.risks import Risk
from ntlguard.training.phases import ANCHOR, Batch, Update

Deception = Callable[[Tensor, Tensor], Tensor]
"""The encoder's loss, from the discriminator's logits and the true domains."""


def towards_anchor(guesses: Tensor, domains: Tensor) -> Tensor:
    """Equation 3. The other domains should pass for the anchor, whose own images have no part in the loss."""
    moved = domains != ANCHOR
    return -(guesses.log_softmax(1)[:, ANCHOR] * moved).sum() / moved.sum().clamp(min=1)


def towards_each_other(guesses: Tensor, domains: Tensor) -> Tensor:
    """Every image should pass for one of another domain. Unlike a reversed gradient, this does not saturate."""
    others = guesses.scatter(1, domains[:, None], -torch.inf)
    return (guesses.logsumexp(1) - others.logsumexp(1)).mean()


def class_confusion(logits: Tensor) -> Tensor:
    """How much of each class's probability is shared with other classes. It needs no labels."""
    probabilities = logits.softmax(1)
    together = probabilities.T @ probabilities
    return 1 - (together.diagonal() / (together.sum(1) + 1e-6)).mean()


def new_discriminator(model: Classifier, width: int, domains: int) -> nn.Module:
    """One class per domain."""
    size, weight = model.spec.preprocessing.size, next(model.parameters())
    with torch.no_grad():
        inputs = model.eval().embed_and_classify(weight.new_zeros(1, 3, size, size))[0].shape[1]
    hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, domains))


@dataclass(frozen=True)
class Weights:
    adversary: float
    confusion: float = 0
    consistency: Consistency | None = None


class _Encode(nn.Module):
    def __init__(self, risk: Risk, discriminator: nn.Module, deception: Deception, weights: Weights) -> None:
        super().__init__()
        self.risk, self.discriminator = risk, discriminator
        self.deception, self.weights = deception, weights
        self.consistency = weights.consistency
        self.features = torch.empty(0)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.domains is not None
        with self.risk.model.traced() as trace:
            features, logits, losses = self.risk.assess(batch)
        blocked = logits[len(batch.allowed) :]
        if self.consistency and batch.context is not None:
            losses["consistency"] = self.consistency(batch, blocked, trace.logits[: len(batch.context)])
        self.features = features.detach()
        deceived = self.deception(self.discriminator(features).float(), batch.domains)
        # At first, the discriminator's gradient and the guesses on the target are both noise.
        weights, trust = self.weights, min(1, 2 * batch.elapsed)
        losses["adversary"] = trust * weights.adversary * deceived
        if weights.confusion:
            losses["confusion"] = trust * weights.confusion * class_confusion(blocked)
        return losses


class _Discriminate(nn.Module):
    """Equation 2, on the features of the encoder's step, which saves a second pass."""

    def __init__(self, encode: _Encode) -> None:
        super().__init__()
        self.encode = encode

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.domains is not None
        guesses = self.encode.discriminator(self.encode.features).float()
        return {"discriminator": F.cross_entropy(guesses, batch.domains)}


def adversarial_updates(
    risk: Risk, parameters: list[nn.Parameter], discriminator: nn.Module, deception: Deception, weights: Weights
) -> list[Update]:
    encode = _Encode(risk, discriminator, deception, weights)
    return [Update(encode, parameters), Update(_Discriminate(encode), list(discriminator.parameters()))]
