"""Self-training on unlabelled images, after FixMatch (Sohn et al., NeurIPS 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CONFIDENCE = 0.7
_MOMENTUM = 0.05
# Only a class that is guessed more often than this share of an even split is damped. A rare one may truly be rare.
_LEAST_DAMPED = 0.7


class Consistency(nn.Module):
    """A distorted view of an image should get the class that the model confidently gives the plain one."""

    frequencies: Tensor

    def __init__(self, classes: int, weight: float, smoothing: float) -> None:
        super().__init__()
        self.weight, self.smoothing = weight, smoothing
        self.register_buffer("frequencies", torch.full((classes,), 1 / classes))

    def forward(self, plain: Tensor, distorted: Tensor) -> Tensor:
        guesses = plain.detach().softmax(1)
        self.frequencies = self.frequencies.lerp(guesses.mean(0), _MOMENTUM)
        # Left alone, the commonest guess would draw in the other classes' images.
        damped = guesses / self.frequencies.clamp(min=_LEAST_DAMPED / guesses.shape[1])
        confidence, labels = F.normalize(damped, p=1).max(1)
        errors = F.cross_entropy(distorted, labels, label_smoothing=self.smoothing, reduction="none")
        return self.weight * (errors * (confidence > CONFIDENCE)).mean()
