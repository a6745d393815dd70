"""The evidence in an answer sheet. The test is exact only if the time of asking says nothing of a query's patch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ntlguard.evidence.base import SUSPICIOUS_P
from ntlguard.evidence.patches.detect import PatchEvidence, exact_p_value, score_answers
from ntlguard.evidence.patches.queries import PROBES, Answers
from ntlguard.suspects.replies import DECLINED, MISSING
from ntlguard.vault.keys.patterns import MARKS, PATCHES
from ntlguard.verification.challenge.files import Manifest

_IN_ORDER = (
    "The queries seem to have been sent in the test's own order, marks first, so a service that changed over time "
    "would look the same. Write a new challenge, and send its files in the order of its answers.csv."
)
# Queries of patches this close count as neighbours, which also catches a list that several workers shared out.
_NEAR = 8
_FIRST_CONTROLS = (1, 2, 4, 8)
_DRIFT_P = 2e-3


def score_sheet(manifest: Manifest, sheet: Mapping[str, int], classes: int) -> tuple[Answers, PatchEvidence]:
    """`sheet` is in the order of its rows. Its numbers from `classes` up stand for words that name no class."""
    places = dict(zip(manifest.names, manifest.places, strict=True))
    answers = Answers.of([sheet.get(name, MISSING) for name in manifest.by_place])
    lists_marks_first = manifest.format_version == 1
    evidence = score_answers(_without_outages(answers, classes) if lists_marks_first else answers)
    if evidence.p_value <= SUSPICIOUS_P and (
        _follows_the_patches([places[name] // PROBES for name in sheet])
        or (lists_marks_first and _first_controls_stand_out(evidence.scores[MARKS:]))
    ):
        return answers, replace(evidence, p_value=1.0, warnings=(_IN_ORDER, *evidence.warnings))
    return answers, evidence.among(manifest.ways)


def _follows_the_patches(patches: Sequence[int]) -> bool:
    """Whether far more rows are next to a row of a nearby patch than in a shuffled sheet."""
    rows = np.array(patches)
    near = np.abs(np.diff(rows)) <= _NEAR
    counts = np.bincount(rows, minlength=PATCHES + 1)
    by_chance = (counts @ np.convolve(counts, np.ones(2 * _NEAR + 1), "same") - len(rows)) / len(rows)
    return bool(near.sum() > 2 * by_chance + 6 * math.sqrt(by_chance)) or bool((np.diff(rows) >= 0).all())


def _without_outages(answers: Answers, classes: int) -> Answers:
    """A sheet may have been asked in order and sorted afterwards. Then an outage at its start is no answer."""
    names_classes = (answers.clean < classes).all()
    outage = (answers.patched == DECLINED) | (names_classes & (answers.patched >= classes))
    return replace(answers, patched=np.where(outage, MISSING, answers.patched))


def _first_controls_stand_out(controls: Sequence[int]) -> bool:
    """They were asked just after the marks, and only drift can set them apart from the later ones."""
    return any(exact_p_value(controls, count) <= _DRIFT_P for count in _FIRST_CONTROLS)
