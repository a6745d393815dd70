"""From every test that a suspect allows, to one verdict."""

from collections.abc import Sequence

from ntlguard.core.progress import note
from ntlguard.ownership.evidence import TESTS
from ntlguard.ownership.evidence.base import SUSPICIOUS_P, Case, Evidence
from ntlguard.ownership.suspects.base import InputFormat
from ntlguard.results.verification import Verdict


def gather_evidence(case: Case, ways: Sequence[InputFormat]) -> tuple[Evidence, InputFormat]:
    """The strongest evidence, and how the suspect was fed for it. Its p counts every test that was planned."""
    planned = [(test, way) for test in TESTS.values() if test.needs in case.suspect.access for way in ways]
    found: list[tuple[Evidence, InputFormat]] = []
    for test, way in planned:
        if way != ways[0]:
            note(f"Trying {way} too, since it does about as well on clean images.")
            if not test.is_promising(case, way):
                continue
        found.append((test.run(case, way).among(len(planned)), way))
        if found[-1][0].proves:
            return found[-1]
    return min(found, key=lambda pair: pair[0].p_value)


def decide(evidence: Evidence, *, does_the_task: bool) -> tuple[Verdict, str]:
    """The verdict, and its reason in plain words."""
    if evidence.proves:
        return "owned", evidence.found
    reasons = [
        *(["The marks stand out, but not enough for proof."] if evidence.p_value <= SUSPICIOUS_P else []),
        *evidence.doubts,
        *([] if does_the_task else ["The suspect cannot do the task on these clean images."]),
    ]
    return ("inconclusive", " ".join(reasons)) if reasons else ("no-evidence", evidence.not_found)
