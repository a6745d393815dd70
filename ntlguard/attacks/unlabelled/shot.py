"""SHOT: under a frozen head, make answers sure and diverse, and follow the nearest centroid."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.attacks.base import Attack, Thief, at_rates
from ntlguard.attacks.fitting import fit
from ntlguard.core.results.audit import Budget
from ntlguard.data.pixels import Labelled
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import outputs
from ntlguard.training.phases import Batch, Update

ROUNDS = 2
PSEUDO_LABEL_WEIGHT = 0.3


class _Information(nn.Module):
    def __init__(self, model: Classifier, weight: float) -> None:
        super().__init__()
        self.model = model
        self.weight = weight

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logs = self.model(batch.allowed).log_softmax(1)
        overall = logs.exp().mean(0)
        return {
            "entropy": -(logs.exp() * logs).sum(1).mean(),
            "diversity": (overall * (overall + 1e-6).log()).sum(),
            "pseudo": self.weight * F.nll_loss(logs, batch.allowed_labels),
        }


def _nearest_centroid(model: Classifier, images: Tensor, device: torch.device) -> Tensor:
    classes = len(model.spec.classes)
    both = outputs(lambda pixels: torch.cat(model.embed_and_classify(pixels), 1), images, device)
    features, weights = F.normalize(both[:, :-classes]), both[:, -classes:].softmax(1)
    for _ in range(2):
        labels = (features @ F.normalize(weights.T @ features).T).argmax(1)
        weights = F.one_hot(labels, classes).float()
    return labels


def _adapted(thief: Thief, rate: float) -> nn.Module:
    model, images = thief.copy(), thief.wanted.unlabelled
    head = set(model.head().parameters())
    body = [parameter for parameter in model.parameters() if parameter not in head]
    for number in range(ROUNDS):
        labels = _nearest_centroid(model, images, thief.runtime.device)
        # A blocked model's first guesses are worthless, so they count only from the second round.
        update = Update(_Information(model, PSEUDO_LABEL_WEIGHT if number else 0), body)
        fit(thief, [update], Labelled(images, labels), thief.suite.short_steps, rate)
    return model


def attacks(thief: Thief) -> list[Attack]:
    return [
        Attack(
            name="shot",
            title="Adapt without labels, by SHOT",
            attempts=at_rates(thief.suite.gentle_rates, partial(_adapted, thief)),
            budget=Budget(unlabelled_images=len(thief.wanted.unlabelled), steps=ROUNDS * thief.suite.short_steps),
        )
    ]
