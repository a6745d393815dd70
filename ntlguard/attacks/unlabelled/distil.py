"""Teach a fresh network the stolen model's scores, or its labels alone, on images where it works."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.attacks.base import Attack, LabelBudget, Thief, at_rates
from ntlguard.attacks.fitting import fit, learn
from ntlguard.core.results.audit import Budget
from ntlguard.data.pixels import Labelled
from ntlguard.models.evaluation import outputs
from ntlguard.training.phases import Batch, Update

RATE = 2e-3
TEMPERATURE = 2


class _Imitation(nn.Module):
    def __init__(self, student: nn.Module) -> None:
        super().__init__()
        self.student = student

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        taught = (batch.allowed_labels / TEMPERATURE).softmax(1)
        return {"imitation": F.cross_entropy(self.student(batch.allowed) / TEMPERATURE, taught)}


def from_scores(thief: Thief) -> list[Attack]:
    steps = thief.suite.student_steps

    def imitating(rate: float) -> nn.Module:
        student = thief.fresh()
        answers = Labelled(thief.working, outputs(thief.model, thief.working, thief.runtime.device))
        fit(thief, [Update(_Imitation(student), list(student.parameters()))], answers, steps, rate)
        return student

    return _teaching(thief, "distil", "Teach its answers to a fresh network", imitating)


def taught(thief: Thief, student: Callable[[], nn.Module], rate: float = RATE) -> nn.Module:
    answers = Labelled(thief.working, outputs(thief.model, thief.working, thief.runtime.device).argmax(1))
    return learn(thief, student(), LabelBudget(thief.source.name, answers, thief.suite.student_steps), rate)


def from_labels(thief: Thief) -> list[Attack]:
    return _teaching(
        thief, "distil-labels", "Teach its labels alone to a fresh network", partial(taught, thief, thief.fresh)
    )


def _teaching(thief: Thief, name: str, title: str, teach: Callable[[float], nn.Module]) -> list[Attack]:
    stamped, steps = thief.stamped_images, thief.suite.student_steps
    budget = Budget(unlabelled_images=len(thief.working) - stamped, stamped_images=stamped, steps=steps)
    return [Attack(name=name, title=title, attempts=at_rates((RATE,), teach), budget=budget)]
