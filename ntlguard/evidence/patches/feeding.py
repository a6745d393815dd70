"""Which ways of feeding a suspect the clean images leave open. The choice sees no patch, so it costs no p."""

import math
from collections.abc import Sequence

from torch import Tensor

from ntlguard.data.classes import positions
from ntlguard.data.pixels import Labelled
from ntlguard.evidence.patches.reading import label_reader
from ntlguard.models.diagnosis import CLEARLY_BETTER
from ntlguard.suspects.base import InputFormat, Suspect


def plausible_formats(suspect: Suspect, sample: Labelled, classes: Sequence[str]) -> list[InputFormat]:
    """Those that no other clearly beats, the likeliest first. Grey images, for one, may not tell RGB from BGR."""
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
