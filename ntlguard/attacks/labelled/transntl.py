"""TransNTL: on source images, give noised and blurred copies the clean image's output."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from ntlguard.attacks.base import Attack, LabelBudget, Thief, at_rates
from ntlguard.attacks.fitting import fit
from ntlguard.data.augment.filters import blurred, noised
from ntlguard.training.methods.risks import uphill
from ntlguard.training.phases import Batch, Update

DEVIATION = 25
RADIUS = 1.0
SHARPNESS_RADIUS = 0.05


class _Repair(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Sharpness-aware: the losses are taken at the worst weights nearby."""
        first, second = batch.allowed.tensor_split(2)
        images = torch.cat([batch.allowed, noised(DEVIATION, first), blurred(RADIUS, second)])
        here = torch.stack(list(_losses(self.model(images), batch.allowed_labels).values())).sum()
        weights = uphill(self.model, here, SHARPNESS_RADIUS)
        return _losses(functional_call(self.model, weights, (images,)), batch.allowed_labels)


def _losses(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    clean, disturbed = logits.log_softmax(1).chunk(2)
    agreement = F.kl_div(disturbed, clean.detach(), reduction="batchmean", log_target=True)
    return {"label": F.nll_loss(clean, labels), "agreement": agreement}


def _repaired(thief: Thief, label_budget: LabelBudget, rate: float) -> nn.Module:
    model = thief.copy()
    fit(thief, [Update(_Repair(model), list(model.parameters()))], label_budget.images, label_budget.steps, rate)
    return model


def attacks(thief: Thief) -> list[Attack]:
    label_budget = LabelBudget(thief.source.name, thief.source.share, thief.suite.long_steps)
    return [
        Attack(
            name="transntl",
            title="Repair it on disturbed source images, by TransNTL",
            attempts=at_rates(thief.suite.gentle_rates, partial(_repaired, thief, label_budget)),
            budget=label_budget.budget,
            label_budget=label_budget,
        )
    ]
