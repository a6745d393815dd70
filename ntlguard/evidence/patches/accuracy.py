"""A suspect's accuracy on clean images, and under the marks."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ntlguard.data.classes import positions
from ntlguard.evidence.base import EvidenceContext
from ntlguard.evidence.combine import Findings, why_it_failed
from ntlguard.evidence.patches.detect import PatchEvidence
from ntlguard.evidence.patches.queries import Answers, answers_when_marked
from ntlguard.evidence.patches.reading import label_reader, plausible_formats
from ntlguard.models.metrics import Predictions
from ntlguard.suspects.base import InputFormat
from ntlguard.suspects.replies import MISSING
from ntlguard.vault.keys.patterns import MARKS

Accuracies = tuple[Predictions, Predictions]


def accuracies_of(case: EvidenceContext, findings: Findings) -> tuple[Accuracies | None, list[str]]:
    """Return them where the patch test ran on images with labels, and warnings."""
    suspect, images = case.suspect, case.images
    patches, accuracies, warnings = findings[PatchEvidence.kind], None, []
    if not isinstance(patches, PatchEvidence):
        return None, []
    if patches.failure:
        warnings.append(f"The suspect stopped answering, but the proof stands. {why_it_failed(patches.failure)}")
    if patches.fed_as and patches.answers and images.labelled:
        meanings = positions(suspect.classes, images.probe_classes(suspect))
        accuracies = on_probes(patches.answers, images.probes(suspect).labels, meanings)
        try:
            accuracies = accuracies if suspect.metered or patches.failure else _accuracies(case, patches.fed_as)
        except Exception as error:  # The test itself is done, and may have been paid for.
            warnings.append(f"The accuracies are those of the probes alone. {why_it_failed(error)}")
    return accuracies, warnings


def under_the_grid(case: EvidenceContext) -> tuple[Accuracies | None, InputFormat]:
    suspect, images = case.suspect, case.images
    sample = images.sample(suspect)
    ways = plausible_formats(suspect, sample, images.sample_classes(suspect)) if sample else suspect.input_formats()
    return _accuracies(case, ways[0]), ways[0]


def _accuracies(case: EvidenceContext, fed_as: InputFormat) -> Accuracies | None:
    suspect, images = case.suspect, case.images
    if (test := images.judged(suspect)) is None:
        return None
    answer = suspect.labels(fed_as)
    clean, marked = answer(test.images), answers_when_marked(answer, case.key, test.images)
    return _scored(clean, marked, test.labels, positions(suspect.classes, images.label_classes(suspect)))


def on_probes(answers: Answers, labels: Tensor, meanings: NDArray[np.int64]) -> Accuracies | None:
    clean, marked = torch.tensor(answers.clean), torch.tensor(answers.patched[:MARKS])
    return _scored(clean, marked, labels[: len(clean)], meanings)


def _scored(clean: Tensor, marked: Tensor, labels: Tensor, meanings: NDArray[np.int64]) -> Accuracies | None:
    """A query that failed, or was never asked, is neither right nor wrong."""
    read = label_reader(clean, labels, meanings)

    def scored(answers: Tensor) -> Predictions:
        found, given = read(answers), (answers != MISSING).flatten()
        return Predictions(found.answers[given], found.labels[given])

    return (scored(clean), scored(marked)) if (clean != MISSING).any() and (marked != MISSING).any() else None
