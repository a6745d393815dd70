"""Plain cross-entropy on the allowed stream: an unprotected model."""

from collections.abc import Iterator

from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.core.config.settings import SupervisedSettings
from ntlguard.training.methods.base import Method
from ntlguard.training.phases import Batch, Phase, Update, trainable


class CrossEntropy(nn.Module):
    def __init__(self, model: nn.Module, smoothing: float) -> None:
        super().__init__()
        self.model = model
        self.smoothing = smoothing

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.model(batch.allowed)
        return {"label": F.cross_entropy(logits, batch.allowed_labels, label_smoothing=self.smoothing)}


def supervised_phase(model: nn.Module, settings: SupervisedSettings) -> Phase:
    schedule = settings.supervised
    update = Update(CrossEntropy(model, settings.losses.label_smoothing), trainable(model, model, schedule))
    return Phase(name="supervised", schedule=schedule, updates=[update])


class Supervised(Method):
    protects = False
    settings: SupervisedSettings

    def phases(self) -> Iterator[Phase]:
        yield supervised_phase(self.student, self.settings)

    @property
    def baseline(self) -> nn.Module:
        return self.student
