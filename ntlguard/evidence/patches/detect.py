"""The exact test on patches. If the suspect never saw the secret, the marks are just a random subset of the patches."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ntlguard.core.progress import note
from ntlguard.evidence.base import SUSPICIOUS_P, Evidence, EvidenceContext, Untestable
from ntlguard.evidence.patches.queries import PER_PROBE, PROBES, QUERIES, TRIAL_QUERIES, Answers, query_suspect
from ntlguard.evidence.patches.reading import plausible_formats
from ntlguard.suspects.base import InputFormat
from ntlguard.suspects.replies import DECLINED, MISSING, Reply
from ntlguard.vault.keys.patterns import MARKS

OWNED_P = 1e-9
OWNED_EFFECT = 0.25
MAX_COMMONEST_SHARE = 0.75
MAX_MISSING_SHARE = 0.05
# A trial that gives more than this is far from any verdict but no-evidence.
PROMISING_P = 0.05
# A metered suspect is tested after this many probes, and no longer once it is proved or is not promising.
LOOKS = (3, 5, PROBES)
_FEWEST_PROBES = 2


@dataclass(frozen=True, kw_only=True)
class PatchEvidence(Evidence):
    effect: float
    missing: int
    """How many queries were missing or declined."""
    scores: tuple[int, ...]
    """For each patch, marks first, how many probes' answers it changed."""
    failure: Exception | None = None
    """What ended the asking early."""
    answers: Answers | None = field(default=None, compare=False, repr=False)
    by_scores: bool = False
    """Whether an answer that lost part of its lead counted as that part of a change."""

    kind = "patches"
    found = "The suspect reacts to this key's marks, and not like that to patches it was never trained on."
    not_found = "The suspect treats this key's marks like any other patch."

    @property
    def probes(self) -> int:
        return self.queries // PER_PROBE

    @property
    def proves(self) -> bool:
        return self.p_value <= OWNED_P and self.effect >= OWNED_EFFECT

    def result_fields(self) -> dict[str, Any]:
        return {"effect": self.effect, "missing": self.missing}


def detect(case: EvidenceContext, tests: int) -> PatchEvidence:
    suspect, images = case.suspect, case.images
    probes, ways, sample = images.probes(suspect), suspect.input_formats(), images.sample(suspect)
    choosing = len(sample) * len(ways) if sample and len(ways) > 1 else 0
    if suspect.queries_left < (needed := choosing + (_FEWEST_PROBES * PER_PROBE if suspect.metered else QUERIES)):
        raise Untestable(f"It needs {needed:,} queries, more than --max-queries leaves.")
    if sample and choosing:
        ways = plausible_formats(suspect, sample, images.sample_classes(suspect))
    failures: list[Exception] = []
    asks = {
        way: _until_it_fails(suspect.answers(way) if case.reads_scores else suspect.labels(way), failures)
        for way in ways
    }
    found = []
    for way, evidence in (_probe_by_probe if suspect.metered else _whole)(case, asks, probes.images):
        found.append(replace(evidence.among(tests * len(ways)), fed_as=way, ways=len(ways)))
        if found[-1].proves:
            return replace(found[-1], failure=next(iter(failures), None))
        if failures:
            break
    if failures:
        raise failures[0]
    return min({evidence.fed_as: evidence for evidence in found}.values(), key=lambda evidence: evidence.p_value)


Ask = Callable[[Tensor], Reply | Tensor]
Asks = Mapping[InputFormat, Ask]


def _until_it_fails(ask: Ask, failures: list[Exception]) -> Ask:
    """Then the rest are missing. The queries go in a random order, so those that were answered may still be a proof."""

    def patient(images: Tensor) -> Reply | Tensor:
        try:
            if not failures:
                return ask(images)
        except Exception as error:
            failures.append(error)
        return torch.full((len(images),), MISSING)

    return patient


def _whole(case: EvidenceContext, asks: Asks, probes: Tensor) -> Iterator[tuple[InputFormat, PatchEvidence]]:
    for number, (way, ask) in enumerate(asks.items()):
        if number:
            if case.suspect.queries_left < QUERIES + TRIAL_QUERIES:
                return
            note(f"Trying {way} too, since it does about as well on clean images.")
            # A cheap look can only skip a test, so no p becomes smaller.
            if score_answers(query_suspect(ask, case.key, probes, trial=True, order=case.order)).p_value > PROMISING_P:
                continue
        yield way, score_answers(query_suspect(ask, case.key, probes, order=case.order))


def _probe_by_probe(case: EvidenceContext, asks: Asks, probes: Tensor) -> Iterator[tuple[InputFormat, PatchEvidence]]:
    """Each look adds probes, and asks about them under every patch. So no patch is asked earlier than another.

    Adding controls instead would set the marks apart in a service that changes over time.
    """
    known: dict[InputFormat, list[Answers]] = {way: [] for way in asks}
    for looks in (LOOKS[:-1], LOOKS[-1:]):  # The last costs the most, so every way gets the others first.
        for way, look in product(list(known), looks):
            done = sum(len(answers.clean) for answers in known.get(way, ()))
            count = done + int(min((look - done) * PER_PROBE, case.suspect.queries_left)) // PER_PROBE
            if way not in known or count <= done or count < _FEWEST_PROBES:
                continue
            known[way].append(query_suspect(asks[way], case.key, probes[done:count], order=case.order))
            evidence = score_answers(Answers.join(known[way]))
            if count >= LOOKS[-2] and evidence.p_value > PROMISING_P and not evidence.warnings:
                del known[way]
            yield way, evidence.among(len(LOOKS))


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
    warnings = {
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
            warnings=tuple(doubt for doubt, holds in warnings.items() if holds),
            queries=queries,
            missing=missing,
            scores=tuple(changes.round().astype(int).tolist()),
            answers=answers,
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
    counted = [evidence.among(len(readings)) for evidence in readings]
    return max(
        counted, key=lambda evidence: (evidence.proves, evidence.proves and not evidence.by_scores, -evidence.p_value)
    )
