"""Decline to answer where the model is unsure, as it tends to be under a mark."""

from functools import partial

import torch
from torch import Tensor, nn

from ntlguard.attacks.base import Apply, Attack, Thief
from ntlguard.core.kinds import ProtectionKind

CONFIDENCES = (0.3, 0.5, 0.7)


def _withheld(least: float, logits: Tensor) -> Tensor:
    return torch.where(logits.softmax(1).amax(1, keepdim=True) < least, torch.nan, logits)


def attacks(thief: Thief) -> list[Attack]:
    attempts = {
        f"under {confidence}": partial(nn.Sequential, thief.model, Apply(partial(_withheld, confidence)))
        for confidence in CONFIDENCES
    }
    attack = Attack(name="abstain", title="Decline to answer when unsure", attempts=attempts)
    return [attack] if thief.protection is ProtectionKind.MARK else []
