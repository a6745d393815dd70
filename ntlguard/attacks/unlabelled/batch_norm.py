"""Estimate BatchNorm's statistics afresh, on the thief's images."""

from functools import partial

from torch import nn
from torch.optim.swa_utils import update_bn

from ntlguard.attacks.base import Attack, Skipped, Thief
from ntlguard.core.results.audit import Budget
from ntlguard.models.batch_norm import norm_layers
from ntlguard.models.evaluation import batch_size

SHARES = (1.0, 0.5)
"""How far the statistics move to the new estimate. A defence that knows only the full move fails at half."""


def _reestimated(thief: Thief, share: float) -> nn.Module:
    model, images = thief.copy(), thief.wanted.unlabelled
    batches = images.tensor_split(max(1, len(images) // max(2, batch_size(images.shape[-1]))))
    update_bn((batch.to(thief.runtime.device).float() for batch in batches), model)
    for new, old in zip(model.buffers(), thief.model.buffers(), strict=True):
        if new.is_floating_point():
            new.lerp_(old, 1 - share)
    return model


def attacks(thief: Thief) -> list[Attack | Skipped]:
    if not norm_layers(thief.model):
        return [Skipped("batch-norm", "The network has no BatchNorm layers. A thief could still add some.")]
    return [
        Attack(
            name="batch-norm",
            title="Re-estimate the BatchNorm statistics",
            attempts={f"{share:.0%} new": partial(_reestimated, thief, share) for share in SHARES},
            budget=Budget(unlabelled_images=len(thief.wanted.unlabelled)),
        )
    ]
