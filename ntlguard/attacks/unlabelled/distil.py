"""Teach a fresh network the stolen model's answers, on images where that works."""

from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.attacks.base import Attack, Thief, at_rates
from ntlguard.attacks.fitting import fit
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


def attacks(thief: Thief) -> list[Attack]:
    steps = thief.suite.student_steps

    def taught(rate: float) -> nn.Module:
        student = thief.fresh()
        answers = Labelled(thief.working, outputs(thief.model, thief.working, thief.runtime.device))
        fit(thief, [Update(_Imitation(student), list(student.parameters()))], answers, steps, rate)
        return student

    stamped = thief.stamped_images
    return [
        Attack(
            name="distil",
            title="Teach its answers to a fresh network",
            attempts=at_rates((RATE,), taught),
            budget=Budget(unlabelled_images=len(thief.working) - stamped, stamped_images=stamped, steps=steps),
        )
    ]
