"""The exact test on patches. If the suspect never saw the secret, the marks are just a random subset of the patches."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntlguard.core.progress import note
from ntlguard.data.pixels import prepare
from ntlguard.keys.patterns import MARKS
from ntlguard.ownership.evidence.base import SUSPICIOUS_P, Case, Evidence, OwnershipTest, Untestable
from ntlguard.ownership.feeding import plausible_formats
from ntlguard.ownership.queries import PROBES, QUERIES, TRIAL_QUERIES, Answers, query_suspect, require_probes
from ntlguard.ownership.replies import DECLINED, MISSING
from ntlguard.ownership.suspects.base import Access

OWNED_P = 1e-9
OWNED_EFFECT = 0.25
MAX_COMMONEST_SHARE = 0.75
MAX_MISSING_SHARE = 0.05
# A trial that gives more than this is far from any verdict but no-evidence.
PROMISING_P = 0.05


@dataclass(frozen=True, kw_only=True)
class PatchEvidence(Evidence):
    effect: float
    missing: int
    """How many queries were missing or declined."""
    scores: tuple[int, ...]
    """For each patch, marks first, how many probes' answers it changed."""
    by_scores: bool = False
    """Whether an answer that lost part of its lead counted as that part of a change."""

    found = "The suspect reacts to this key's marks, and not like that to patches it was never trained on."
    not_found = "The suspect treats this key's marks like any other patch."

    @property
    def proves(self) -> bool:
        return self.p_value <= OWNED_P and self.effect >= OWNED_EFFECT


class PatchTest(OwnershipTest):
    needs = Access.LABELS
    rule = f"p <= {OWNED_P:g} and an effect of {OWNED_EFFECT}"

    def run(self, case: Case, tests: int) -> PatchEvidence:
        suspect, images = case.suspect, case.images
        held_out, ways = images.held_out(suspect), suspect.input_formats()
        require_probes(held_out, f"--data {images.name}")
        sample = images.sample(suspect)
        if suspect.queries_left < (needed := QUERIES + len(sample) * len(ways) * (len(ways) > 1)):
            raise Untestable(f"It needs {needed:,} queries, more than --max-queries leaves.")
        if len(ways) > 1:
            ways = plausible_formats(suspect, sample, images.dataset(suspect).classes)
        probes = prepare(held_out.round_robin(PROBES), case.key.size).images
        found: list[PatchEvidence] = []
        for way in ways:
            ask = suspect.answers(way) if case.reads_scores else suspect.labels(way)
            if found:
                if suspect.queries_left < QUERIES + TRIAL_QUERIES:
                    break
                note(f"Trying {way} too, since it does about as well on clean images.")
                # A cheap look can only skip a test, so no p becomes smaller.
                if score_answers(query_suspect(ask, case.key, probes, trial=True)).p_value > PROMISING_P:
                    continue
            evidence = score_answers(query_suspect(ask, case.key, probes)).among(tests * len(ways))
            found.append(replace(evidence, fed_as=way, ways=len(ways)))
            if found[-1].proves:
                return found[-1]
        return min(found, key=lambda evidence: evidence.p_value)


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

    def reading(changes: NDArray[Any], scores: NDArray[np.int64], *, by_scores: bool = False) -> PatchEvidence:
        rates = changes / len(clean)
        return PatchEvidence(
            p_value=float(exact_p_value(scores.tolist(), marks)),
            effect=float(rates[:marks].mean() - np.median(rates[marks:])) / max(1 - commonest, 0.25),
            doubts=tuple(doubt for doubt, holds in doubts.items() if holds),
            queries=queries,
            missing=missing,
            scores=tuple(changes.round().astype(int).tolist()),
            by_scores=by_scores,
        )

    def counting(ignored: tuple[int, ...]) -> PatchEvidence:
        changes = ((patched != clean) & ~np.isin(patched, ignored) & ~np.isin(clean, ignored)).sum(1)
        return reading(changes, changes)

    # A thief could also drown the marks by declining under the controls, so the answers are read without those too.
    declined = DECLINED in clean or DECLINED in patched
    readings = [counting((MISSING,)), *([counting((MISSING, DECLINED))] if declined else [])]
    if answers.lead_lost is not None:
        lost = np.where(patched == MISSING, 0, answers.lead_lost).sum(1)
        # The exact test counts whole numbers. Logarithms of the ranks are fine at the top, where it matters.
        ranks = (lost >= lost[:, None]).sum(1)
        readings.append(reading(lost, np.rint(3 * np.log2(len(lost) / ranks)).astype(np.int64), by_scores=True))
    counted = [it.among(len(readings)) for it in readings]
    return max(counted, key=lambda it: (it.proves, it.proves and not it.by_scores, -it.p_value))
