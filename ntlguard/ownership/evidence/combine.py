"""From every test that a suspect allows, to one verdict."""

from collections.abc import Iterable, Mapping

from ntlguard.core.errors import InputError
from ntlguard.ownership.evidence import TESTS
from ntlguard.ownership.evidence.base import SUSPICIOUS_P, Case, Evidence, Untestable
from ntlguard.results.verification import Verdict

Findings = dict[str, Evidence | str]
"""For each kind, its evidence, or why it was skipped."""


def gather_evidence(case: Case, skipped: Mapping[str, str]) -> Findings:
    """Each p counts every test that was planned before the first query."""
    reasons = {kind: skipped.get(kind) or case.suspect.lacks(test.needs) for kind, test in TESTS.items()}
    planned = sum(reason is None for reason in reasons.values())
    found: Findings = {}
    for kind, test in TESTS.items():
        try:
            found[kind] = reasons[kind] or test.run(case, planned)
        except Untestable as reason:
            found[kind] = str(reason)
        except InputError as error:
            # A suspect that will not run must not take the evidence of its tensors down with it.
            if not evidence_in(found):
                raise
            found[kind] = str(error)
    return found


def evidence_in(findings: Findings) -> list[Evidence]:
    return [it for it in findings.values() if isinstance(it, Evidence)]


def decide(evidence: Evidence, *, does_the_task: bool) -> tuple[Verdict, str]:
    """One kind's verdict, and its reason in plain words."""
    if evidence.proves:
        return "owned", evidence.found
    reasons = [
        *([evidence.too_faint] if evidence.p_value <= SUSPICIOUS_P else []),
        *evidence.doubts,
        *([] if does_the_task or not evidence.queries else ["The suspect cannot do the task on these clean images."]),
    ]
    return ("inconclusive", " ".join(reasons)) if reasons else ("no-evidence", evidence.not_found)


def decide_all(found: Iterable[Evidence], *, does_the_task: bool) -> tuple[Verdict, str]:
    """One kind that meets its own rule is enough."""
    decisions = [decide(evidence, does_the_task=does_the_task) for evidence in found]
    for verdict in ("owned", "inconclusive", "no-evidence"):
        if reasons := [reason for decided, reason in decisions if decided == verdict]:
            return verdict, " ".join(dict.fromkeys(reasons))
    return "inconclusive", "None of this key's kinds of evidence could be tested on this suspect."
