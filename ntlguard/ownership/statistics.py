"""The exact test. If the suspect never saw the secret, the marks are just a random subset of the patches."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from ntlguard.core.results import Verdict

# Claims commit to this number. Changing the probes, the score or a threshold makes a new version.
TEST_VERSION = 1
PROBES = 16
OWNED_P = 1e-9
OWNED_EFFECT = 0.25
SUSPICIOUS_P = 1e-3
MAX_COMMONEST_SHARE = 0.75
MAX_MISSING_SHARE = 0.05
MISSING = -1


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


@dataclass(frozen=True, kw_only=True)
class Evidence:
    p_value: float
    effect: float
    commonest_share: float
    missing_share: float
    queries: int
    scores: tuple[int, ...] = ()
    """One for each patch, marks first."""


def weigh(clean: NDArray[np.int64], patched: NDArray[np.int64], marks: int) -> Evidence:
    """`clean` holds an answer per probe, and `patched` a row of them per patch, marks first."""
    answered = clean != MISSING
    scores = ((patched != clean) & (patched != MISSING) & answered).sum(1)
    rates = scores / len(clean)
    commonest = max(Counter(clean[answered].tolist()).values(), default=len(clean)) / len(clean)
    queries = clean.size + patched.size
    return Evidence(
        p_value=float(exact_p_value(scores.tolist(), marks)),
        effect=float(rates[:marks].mean() - np.median(rates[marks:])) / max(1 - commonest, 0.25),
        commonest_share=commonest,
        missing_share=float((~answered).sum() + (patched == MISSING).sum()) / queries,
        queries=queries,
        scores=tuple(scores.tolist()),
    )


def decide(evidence: Evidence, *, does_the_task: bool) -> tuple[Verdict, str]:
    """The verdict, and its reason in plain words."""
    if evidence.p_value <= OWNED_P and evidence.effect >= OWNED_EFFECT:
        return "owned", "The suspect reacts to this key's marks, and not like that to patches it was never trained on."
    doubts = {
        "The marks stand out, but not enough for proof.": evidence.p_value <= SUSPICIOUS_P,
        "Too many answers are missing.": evidence.missing_share > MAX_MISSING_SHARE,
        "The suspect gives most clean probes the same answer.": evidence.commonest_share > MAX_COMMONEST_SHARE,
        "The suspect cannot do the task on these clean images.": not does_the_task,
    }
    if reasons := [reason for reason, holds in doubts.items() if holds]:
        return "inconclusive", " ".join(reasons)
    return "no-evidence", "The suspect treats this key's marks like any other patch."
