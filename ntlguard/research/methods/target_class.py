"""TargetClass (H-NTL's appendix D.3): one more class, for every blocked image. That output does not ship."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.core.config.settings import TwoPhaseSettings
from ntlguard.models.classifier import Classifier
from ntlguard.training.methods.pretrained import PretrainThenProtect
from ntlguard.training.phases import Batch


class OneMoreClass(nn.Module):
    """Only the wider head shapes the features. The student's own head learns to call the extra class the first one.

    Merely dropping the extra output would leave the true class on top of the others about half of the time.
    """

    def __init__(self, student: Classifier, wider: nn.Linear) -> None:
        super().__init__()
        self.student = student
        self.wider = wider

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        features, head = self.student.embed_and_classify(batch.joined())[0], self.student.head()
        allowed, blocked = batch.split(self.wider(features).float())
        shipped = F.linear(features.detach(), head.weight.flatten(1), head.bias).float()
        return {
            "label": F.cross_entropy(allowed, batch.allowed_labels),
            "blocked": F.cross_entropy(blocked, torch.full_like(batch.blocked_labels, len(head.weight))),
            "shipped": F.cross_entropy(shipped, F.pad(batch.allowed_labels, (0, len(blocked)))),
        }


class TargetClass(PretrainThenProtect):
    settings: TwoPhaseSettings

    def __init__(self, student: Classifier, settings: TwoPhaseSettings, *, trained: bool = False) -> None:
        super().__init__(student, settings, trained=trained)
        classes, width = student.head().weight.flatten(1).shape
        self.wider = nn.Linear(width, classes + 1)

    def objective(self) -> nn.Module:
        head = self.student.head()
        with torch.no_grad():
            self.wider.weight[:-1] = head.weight.flatten(1)
            self.wider.bias[:-1] = 0 if head.bias is None else head.bias
        return OneMoreClass(self.student, self.wider)
