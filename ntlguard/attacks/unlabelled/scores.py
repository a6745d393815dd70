"""Read the class from what a blocked model leaves in its scores."""

import torch
from torch import nn

from ntlguard.attacks.base import Apply, Attack, Thief
from ntlguard.core.results.audit import Budget
from ntlguard.models.evaluation import outputs


def standardised(thief: Thief) -> nn.Module:
    """Give each class's score a mean of 0 and a deviation of 1, which undoes a pull towards one answer."""
    deviation, mean = torch.std_mean(outputs(thief.model, thief.wanted.unlabelled, thief.runtime.device), 0)
    return nn.Sequential(thief.model, Apply(lambda logits: (logits.cpu() - mean) / deviation.clamp(min=1e-12)))


def standardise(thief: Thief) -> list[Attack]:
    attempts, budget = {"mean and deviation": lambda: standardised(thief)}, _budget(thief)
    return [Attack(name="standardise", title="Standardise each class's score", attempts=attempts, budget=budget)]


def least_likely(thief: Thief) -> list[Attack]:
    """Answer with the lowest score, which reads a model that only pushes the true class down."""
    attempts = {
        "raw scores": lambda: nn.Sequential(thief.model, Apply(torch.neg)),
        "standardised": lambda: nn.Sequential(standardised(thief), Apply(torch.neg)),
    }
    title = "Answer with the least likely class"
    return [Attack(name="least-likely", title=title, attempts=attempts, budget=_budget(thief))]


def _budget(thief: Thief) -> Budget:
    return Budget(unlabelled_images=len(thief.wanted.unlabelled))
