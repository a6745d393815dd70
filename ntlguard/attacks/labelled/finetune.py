"""Train on with labels: all layers or the head alone, from the old head or a new one."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from torch import nn

from ntlguard.attacks.base import Attack, LabelBudget, Thief, at_rates
from ntlguard.attacks.fitting import learn

# A head alone bears larger steps, and needs them.
HEAD_RATE_FACTOR = 10
_TITLES = {
    ("all", "old"): "Fine-tune all layers",
    ("all", "new"): "Replace the head, and fine-tune all layers",
    ("head", "old"): "Fine-tune the head",
    ("head", "new"): "Train a new head",
}


def _tuned(thief: Thief, label_budget: LabelBudget, layers: str, head: str, rate: float) -> nn.Module:
    model = thief.copy()
    if head == "new":
        model.head().reset_parameters()
    return learn(thief, model, label_budget, rate, only=model.head() if layers == "head" else None)


def attacks(thief: Thief) -> Iterator[Attack]:
    for domain in filter(None, (thief.source, thief.target)):
        for (amount, label_budget), (layers, head) in product(thief.budgets(domain), _TITLES):
            rates = tuple(rate * (HEAD_RATE_FACTOR if layers == "head" else 1) for rate in thief.suite.rates)
            yield Attack(
                name=f"finetune-{layers}-{head}-{domain.name}-{amount}",
                title=f"{_TITLES[layers, head]} on {domain.name} images",
                attempts=at_rates(rates, partial(_tuned, thief, label_budget, layers, head)),
                budget=label_budget.budget,
                label_budget=label_budget,
            )
