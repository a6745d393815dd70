"""What clean images show of a suspect: how it names the classes, and how it wants to be fed."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ntlguard.data.classes import positions
from ntlguard.data.pixels import Labelled
from ntlguard.models.diagnosis import CLEARLY_BETTER
from ntlguard.models.metrics import Predictions, read_by_use
from ntlguard.suspects.base import InputFormat, Suspect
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


def plausible_formats(suspect: Suspect, sample: Labelled, classes: Sequence[str]) -> list[InputFormat]:
    """Those that no other clearly beats, the likeliest first. Grey images, for one, may not tell RGB from BGR.

    The choice sees no patch, so it costs no p.
    """
    meanings = positions(suspect.classes, classes)

    def right(fed_as: InputFormat) -> Tensor:
        answers = suspect.labels(fed_as)(sample.images)
        return label_reader(answers, sample.labels, meanings)(answers).right

    found = {fed_as: right(fed_as) for fed_as in suspect.input_formats()}
    likeliest, best = next(iter(found)), max(found.values(), key=lambda correct: int(correct.sum()))
    plausible = [fed_as for fed_as, correct in found.items() if not _clearly_beats(best, correct)]
    return sorted(plausible, key=lambda fed_as: (fed_as != likeliest, -int(found[fed_as].sum())))


def _clearly_beats(one: Tensor, other: Tensor) -> bool:
    """By a margin, and by more than the luck of a small sample: two deviations of a sign test."""
    won, lost = int((one & ~other).sum()), int((other & ~one).sum())
    return won - lost > max(CLEARLY_BETTER * len(one), 2 * math.sqrt(won + lost))
