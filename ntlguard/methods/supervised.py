"""Plain cross-entropy on the allowed stream: an unprotected model."""

from collections.abc import Iterator

from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.methods.base import Method
from ntlguard.training.phases import Batch, Phase, Update, trainable


class CrossEntropy(nn.Module):
    def __init__(self, model: nn.Module, smoothing: float) -> None:
        super().__init__()
        self.model = model
        self.smoothing = smoothing

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.model(batch.allowed)
        return {"label": F.cross_entropy(logits, batch.allowed_labels, label_smoothing=self.smoothing)}


class Supervised(Method):
    protects = False

    def phases(self) -> Iterator[Phase]:
        objective = CrossEntropy(self.student, self.settings.losses.label_smoothing)
        schedule = self.settings.supervised
        update = Update(objective, trainable(self.student, self.student, schedule))
        yield Phase(name="supervised", schedule=schedule, updates=[update])

    @property
    def baseline(self) -> nn.Module:
        return self.student
