"""Answer with the lowest score, which reads a model that only pushes the true class down."""

import torch
from torch import nn

from ntlguard.attacks.base import Apply, Attack, Thief
from ntlguard.attacks.unlabelled.standardise import standardised
from ntlguard.core.results.audit import Budget


def attacks(thief: Thief) -> list[Attack]:
    return [
        Attack(
            name="least-likely",
            title="Answer with the least likely class",
            attempts={
                "raw scores": lambda: nn.Sequential(thief.model, Apply(torch.neg)),
                "standardised": lambda: nn.Sequential(standardised(thief), Apply(torch.neg)),
            },
            budget=Budget(unlabelled_images=len(thief.wanted.unlabelled)),
        )
    ]
