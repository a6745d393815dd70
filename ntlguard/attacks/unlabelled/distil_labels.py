"""Teach a fresh network the stolen model's labels, and nothing of its scores."""

from collections.abc import Callable
from functools import partial

from torch import nn

from ntlguard.attacks.base import Attack, LabelBudget, Thief, at_rates
from ntlguard.attacks.fitting import learn
from ntlguard.core.results.audit import Budget
from ntlguard.data.pixels import Labelled
from ntlguard.models.evaluation import outputs

RATE = 2e-3


def taught(thief: Thief, student: Callable[[], nn.Module], rate: float = RATE) -> nn.Module:
    answers = Labelled(thief.working, outputs(thief.model, thief.working, thief.runtime.device).argmax(1))
    return learn(thief, student(), LabelBudget(thief.source.name, answers, thief.suite.student_steps), rate)


def attacks(thief: Thief) -> list[Attack]:
    stamped, steps = thief.stamped_images, thief.suite.student_steps
    return [
        Attack(
            name="distil-labels",
            title="Teach its labels alone to a fresh network",
            attempts=at_rates((RATE,), partial(taught, thief, thief.fresh)),
            budget=Budget(unlabelled_images=len(thief.working) - stamped, stamped_images=stamped, steps=steps),
        )
    ]
