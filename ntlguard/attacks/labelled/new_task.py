"""Use the model as the start of another: a new head, and all layers trained to tell how an image is turned."""

from dataclasses import replace
from functools import partial

import torch
from torch import nn

from ntlguard.attacks.base import Attack, LabelBudget, Thief, at_rates
from ntlguard.attacks.fitting import learn
from ntlguard.core.kinds import ProtectionKind
from ntlguard.data.pixels import Labelled


def _turned(kinds: int, data: Labelled) -> Labelled:
    labels = torch.arange(len(data)) % kinds
    return Labelled(
        torch.stack([image.rot90(int(turn), (1, 2)) for image, turn in zip(data.images, labels, strict=True)]), labels
    )


def _retrained(thief: Thief, label_budget: LabelBudget, rate: float) -> nn.Module:
    model = thief.copy()
    model.head().reset_parameters()
    return learn(thief, model, label_budget, rate)


def attacks(thief: Thief) -> list[Attack]:
    if thief.protection is not ProtectionKind.MARK:
        return []
    task, (_, (_, own)) = partial(_turned, min(4, len(thief.model.spec.classes))), thief.budgets(thief.source)
    label_budget = replace(own, images=task(own.images), task=task)
    return [
        Attack(
            name="new-task",
            title="Train all layers for a new task",
            attempts=at_rates(thief.suite.rates, partial(_retrained, thief, label_budget)),
            budget=label_budget.budget,
            label_budget=label_budget,
        )
    ]
