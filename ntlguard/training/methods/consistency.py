"""Self-training on unlabelled images, after FixMatch (Sohn et al., NeurIPS 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.training.phases import Batch

CONFIDENCE = 0.6
_SHARPENING, _MOMENTUM = 1.5, 0.05
# A class is not favoured for being guessed less often than this share of an even split, since it may truly be rare.
_RAREST, _RAREST_FOR_GUIDE = 0.7, 0.2
# The guide's say shrinks by this share over the phase, and it can rule out no class altogether.
_FADING, _DOUBT = 0.7, 1e-3


class Consistency(nn.Module):
    """A distorted view of a blocked image, in the batch's `context`, should get the class that the plain one gets.

    `guide` is the model from before, which has `say` times as much part in that guess as the model in training.
    Without it, a class that is rare in the target draws in the images that the model is unsure of.
    """

    frequencies: Tensor

    def __init__(self, guide: nn.Module, classes: int, *, weight: float, say: float, smoothing: float) -> None:
        super().__init__()
        self._guide = [guide]  # In a list, it stays in evaluation mode, and is not stored a second time.
        self.weight, self.say, self.smoothing = weight, say, smoothing
        self.register_buffer("frequencies", torch.full((2, classes), 1 / classes))

    def forward(self, batch: Batch, plain: Tensor, distorted: Tensor) -> Tensor:
        with torch.no_grad():
            if say := self.say * (1 - _FADING * batch.elapsed):
                guessed = self._balanced(1, self._guide[0].to(plain.device).eval()(batch.blocked), _RAREST_FOR_GUIDE)
                plain = (plain + say * (guessed + _DOUBT).log()) / (1 + say)
            confidence, labels = self._balanced(0, plain, _RAREST).max(1)
        errors = F.cross_entropy(distorted, labels, label_smoothing=self.smoothing, reduction="none")
        return self.weight * (errors * (confidence > CONFIDENCE)).mean()

    def _balanced(self, whose: int, logits: Tensor, rarest: float) -> Tensor:
        """Return probabilities in which a class counts the less, the more often it has lately been guessed."""
        guesses, frequencies = (_SHARPENING * logits).softmax(1), self.frequencies[whose]
        frequencies.lerp_(guesses.mean(0), _MOMENTUM)
        return F.normalize(guesses / frequencies.clamp(min=rarest / len(frequencies)), p=1)
