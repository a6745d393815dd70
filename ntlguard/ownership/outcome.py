"""From a case to its findings, its accuracies and its result."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ntlguard.data.classes import positions
from ntlguard.keys.patterns import MARKS
from ntlguard.models.metrics import Scored
from ntlguard.ownership.evidence.base import Case, Evidence
from ntlguard.ownership.evidence.combine import (
    Findings,
    decide,
    decide_all,
    evidence_in,
    gather_evidence,
    why_it_failed,
)
from ntlguard.ownership.evidence.correlation import NoiseEvidence
from ntlguard.ownership.evidence.patches import PatchEvidence
from ntlguard.ownership.evidence.weights import WeightsEvidence
from ntlguard.ownership.feeding import plausible_formats
from ntlguard.ownership.owner import GRID_IS_PUBLIC, Owner
from ntlguard.ownership.queries import Answers, answers_when_marked
from ntlguard.ownership.reading import label_reader
from ntlguard.ownership.replies import MISSING
from ntlguard.ownership.suspects.base import InputFormat
from ntlguard.results.verification import EvidenceRow, VerifyAccuracy, VerifyResult

_UNMARKED = "The suspect has the very weights that your model had before its noise was added."

Accuracies = tuple[Scored, Scored]
"""On clean images, and under the marks."""


def tested(case: Case, owner: Owner) -> tuple[Findings, VerifyResult]:
    findings, suspect, images = gather_evidence(case, owner.skipped), case.suspect, case.images
    if owner.key.pattern == "grid":
        sample = images.sample(suspect)
        fed_as = (
            plausible_formats(suspect, sample, images.sample_classes(suspect)) if sample else suspect.input_formats()
        )[0]
        result = result_of(findings, _accuracies(case, fed_as))
        return findings, result.model_copy(update={"reason": GRID_IS_PUBLIC, "fed_as": str(fed_as)})
    patches, accuracies, warnings = findings["patches"], None, []
    if isinstance(patches, PatchEvidence) and patches.failure:
        warnings.append(f"The suspect stopped answering, but the proof stands. {why_it_failed(patches.failure)}")
    if isinstance(patches, PatchEvidence) and patches.fed_as and patches.answers and images.labelled:
        meanings = positions(suspect.classes, images.probe_classes(suspect))
        accuracies = on_probes(patches.answers, images.probes(suspect).labels, meanings)
        try:
            accuracies = accuracies if suspect.metered or patches.failure else _accuracies(case, patches.fed_as)
        except Exception as error:  # The test itself is done, and may have been paid for.
            warnings.append(f"The accuracies are those of the probes alone. {why_it_failed(error)}")
    tracer = case.tracer
    if tracer.failure:
        warnings.append(f"The suspect stopped answering before a customer was named. {why_it_failed(tracer.failure)}")
    more = {"warnings": warnings, "leaked_by": tracer.leaks, "customers": tracer.tested}
    return findings, result_of(findings, accuracies).model_copy(update=more)


def _accuracies(case: Case, fed_as: InputFormat) -> Accuracies | None:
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

    def scored(answers: Tensor) -> Scored:
        found, given = read(answers), (answers != MISSING).flatten()
        return Scored(found.answers[given], found.labels[given])

    return (scored(clean), scored(marked)) if (clean != MISSING).any() and (marked != MISSING).any() else None


def result_of(findings: Findings, accuracies: Accuracies | None) -> VerifyResult:
    found, does_the_task = evidence_in(findings), accuracies is None or accuracies[0].does_the_task
    verdict, reason = decide_all(found, does_the_task=does_the_task)
    patches = next((it for it in found if isinstance(it, PatchEvidence)), None)
    asked = next((it for it in reversed(found) if it.queries), None)
    weights = next((evidence for evidence in found if isinstance(evidence, WeightsEvidence)), None)
    is_unmarked = bool(weights and weights.is_unmarked)
    return VerifyResult(
        verdict=verdict,
        reason=f"{_UNMARKED} {reason}" if is_unmarked else reason,
        coverage=weights.coverage if weights else None,
        matches_unmarked=is_unmarked,
        p_value=min((it.p_value for it in found), default=None),
        effect=patches.effect if patches else None,
        queries=asked.queries if asked else 0,
        missing=patches.missing if patches else 0,
        accuracy=VerifyAccuracy(clean=accuracies[0].accuracy, patched=accuracies[1].accuracy) if accuracies else None,
        images=len(accuracies[0].labels) if accuracies else 0,
        ways=asked.ways if asked else 1,
        fed_as=str(asked.fed_as) if asked else None,
        evidence=[_row(kind, it, does_the_task) for kind, it in findings.items()],
    )


def _row(kind: str, found: Evidence | str, does_the_task: bool) -> EvidenceRow:
    if isinstance(found, str):
        return EvidenceRow(kind=kind, skipped=found)
    return EvidenceRow(
        kind=kind,
        verdict=decide(found, does_the_task=does_the_task)[0],
        log10_p=found.log10_p,
        z=found.z if isinstance(found, NoiseEvidence) else None,
        queries=found.queries,
    )
