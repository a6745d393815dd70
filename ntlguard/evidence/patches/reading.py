"""A suspect's answers as the data's labels. A thief can rename or reorder classes."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ntlguard.models.metrics import Predictions, read_by_use
from ntlguard.suspects.replies import MISSING

# Class names are believed unless another reading of the answers is this much more accurate.
RENAMED_MARGIN = 0.1


def label_reader(clean: Tensor, labels: Tensor, meanings: NDArray[np.int64]) -> Callable[[Tensor], Predictions]:
    """Scores answers by their names, or by their use if that is clearly better on the `clean` answers.

    `meanings` gives the data's label for each of the suspect's classes. The reader also takes several rows of answers.
    """
    known = torch.tensor([*meanings.tolist(), MISSING])

    def by_name(answers: Tensor) -> Predictions:
        return Predictions(known[answers.clamp(MISSING, len(meanings))].flatten(), labels.expand_as(answers).flatten())

    def by_use(answers: Tensor) -> Predictions:
        return Predictions(read_by_use(answers, clean, labels).flatten(), labels.expand_as(answers).flatten())

    return by_use if by_use(clean).accuracy > by_name(clean).accuracy + RENAMED_MARGIN else by_name
