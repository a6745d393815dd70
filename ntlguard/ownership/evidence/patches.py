"""The exact test on labels. If the suspect never saw the secret, the marks are just a random subset of the patches."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ntlguard.keys.patterns import MARKS
from ntlguard.ownership.evidence.base import SUSPICIOUS_P, Case, Evidence, OwnershipTest
from ntlguard.ownership.queries import DECLINED, MISSING, Answers, query_suspect
from ntlguard.ownership.suspects.base import Access, InputFormat

OWNED_P = 1e-9
OWNED_EFFECT = 0.25
MAX_COMMONEST_SHARE = 0.75
MAX_MISSING_SHARE = 0.05
# A trial that gives more than this is far from any verdict but no-evidence.
PROMISING_P = 0.05


@dataclass(frozen=True, kw_only=True)
class PatchEvidence(Evidence):
    effect: float
    queries: int
    missing: int
    """How many queries were missing or declined."""
    scores: tuple[int, ...]
    """For each patch, marks first, how many probes' answers it changed."""

    found = "The suspect reacts to this key's marks, and not like that to patches it was never trained on."
    not_found = "The suspect treats this key's marks like any other patch."

    @property
    def proves(self) -> bool:
        return self.p_value <= OWNED_P and self.effect >= OWNED_EFFECT


class PatchTest(OwnershipTest):
    needs = Access.LABELS

    def run(self, case: Case, fed_as: InputFormat) -> PatchEvidence:
        return score_answers(query_suspect(case.suspect.labels(fed_as), case.key, case.probes))

    def is_promising(self, case: Case, fed_as: InputFormat) -> bool:
        answers = query_suspect(case.suspect.labels(fed_as), case.key, case.probes, trial=True)
        return score_answers(answers).p_value <= PROMISING_P


def exact_p_value(scores: Sequence[int], marks: int) -> Fraction:
    """The share of all subsets of size `marks` whose sum is at least that of the first `marks` scores."""
    # ways[k][s]: how many k-subsets of the scores so far sum to s.
    ways: list[Counter[int]] = [Counter({0: 1}), *(Counter() for _ in range(marks))]
    for score in scores:
        for size in range(marks, 0, -1):
            for total, count in ways[size - 1].items():
                ways[size][total + score] += count
    observed = sum(scores[:marks])
    return Fraction(sum(n for total, n in ways[marks].items() if total >= observed), math.comb(len(scores), marks))


def score_answers(answers: Answers, marks: int = MARKS) -> PatchEvidence:
    """Declining to answer is itself an answer, and a missing answer changes nothing."""
    clean, patched = answers.clean, answers.patched
    commonest = max(Counter(clean[clean >= 0].tolist()).values(), default=len(clean)) / len(clean)
    queries, missing = clean.size + patched.size, int((clean < 0).sum() + (patched < 0).sum())
    gaps = (patched == MISSING).sum(1)
    doubts = {
        "Too many answers are missing.": missing > MAX_MISSING_SHARE * queries,
        "The missing answers cluster under the marks. Where the suspect declined to answer, give 'none'.": (
            gaps.any() and exact_p_value(gaps.tolist(), marks) <= SUSPICIOUS_P
        ),
        "The suspect gives most clean probes the same answer.": commonest > MAX_COMMONEST_SHARE,
    }

    def counting(ignored: tuple[int, ...]) -> PatchEvidence:
        scores = ((patched != clean) & ~np.isin(patched, ignored) & ~np.isin(clean, ignored)).sum(1)
        rates = scores / len(clean)
        return PatchEvidence(
            p_value=float(exact_p_value(scores.tolist(), marks)),
            effect=float(rates[:marks].mean() - np.median(rates[marks:])) / max(1 - commonest, 0.25),
            doubts=tuple(doubt for doubt, holds in doubts.items() if holds),
            queries=queries,
            missing=missing,
            scores=tuple(scores.tolist()),
        )

    # A thief could also drown the marks by declining under the controls, so the answers are read without those too.
    declined = DECLINED in clean or DECLINED in patched
    readings = [counting((MISSING,)), *([counting((MISSING, DECLINED))] if declined else [])]
    return max((it.among(len(readings)) for it in readings), key=lambda it: (it.proves, -it.p_value))
