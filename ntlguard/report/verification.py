"""The page of `verify`."""

from collections.abc import Mapping

from ntlguard.core.odds import p_is, spelled
from ntlguard.core.results.verification import RivalCheck, Unsalted, Verdict, VerifyResult
from ntlguard.evidence import EVIDENCE
from ntlguard.evidence.base import Evidence, EvidenceKind
from ntlguard.evidence.combine import Findings, evidence_in
from ntlguard.evidence.tracing import NAMED_P
from ntlguard.report import plots
from ntlguard.report.limits import LEAKS, VERDICT
from ntlguard.report.page import Badge, Figure, Page, Section, Table, Tone, percent

_VERDICTS: dict[Verdict, tuple[str, Tone]] = {
    "owned": ("The suspect carries this key's secret marks.", "good"),
    "no-evidence": ("There is no evidence that the suspect carries this key's marks.", "bad"),
    "inconclusive": ("The test cannot tell whether the suspect is a copy.", "unsure"),
}
_BADGES: dict[Verdict | None, Badge] = {
    "owned": Badge("match", "good"),
    "no-evidence": Badge("no match", "bad"),
    "inconclusive": Badge("unclear", "unsure"),
    None: Badge("not tested", "unsure"),
}
_UNSALTED: dict[Unsalted, str] = {
    "data": "images that the claim does not cover",
    "classes": "the order of --classes",
    "code": "the py: code that ran the suspect",
    "answers": "the challenge's answers",
}


def evidence_section(evidence: Evidence, heading: str | None = None) -> Section:
    exhibit = EVIDENCE[evidence.kind].describe(evidence)
    figure = Figure(getattr(plots, exhibit.plot[0])(*exhibit.plot[1]), exhibit.caption) if exhibit.plot else None
    rows = [list[str | Badge](row) for row in exhibit.figures]
    table = Table(["Measure", "Found", "A match needs"], rows, numbers=(1, 2)) if rows else None
    return Section(heading=heading or exhibit.heading, text=exhibit.text, figure=figure, table=table)


def verify_page(result: VerifyResult, findings: Findings, facts: Mapping[str, object]) -> Page:
    verdict, tone = _VERDICTS[result.verdict]
    if result.rival and result.rival.first == "rival":
        verdict, tone = "The rival's mark came first.", "bad"
    elif result.matches_unmarked and result.verdict == "no-evidence":
        verdict, tone = "The suspect is the model from before it was marked.", "unsure"
    return Page(
        title="Ownership test",
        verdict=verdict,
        tone=tone,
        lead=[f"Verdict: {result.verdict}. {result.reason}", _about_the_claim(result), *_cautions(result)],
        sections=[
            *([_rival(result.rival)] if result.rival else []),
            *([_leaks(result)] if result.customers else []),
            _overview(result),
            *map(evidence_section, evidence_in(findings)),
            *_accuracies(result),
            Section(heading="Limits", points=VERDICT),
        ],
        facts={
            **facts,
            "Model inside it": result.member,
            "SHA-256 of the suspect": result.suspect_sha256,
            "Release": f"{result.release.claim}, in {result.release.private}" if result.release else None,
            "Marked weights compared": None if result.coverage is None else f"{result.coverage:.0%}",
            "Fed as": result.fed_as,
            "Claim's commitment": result.claim.commitment if result.claim else None,
            "Claim's owner": result.claim.owner if result.claim else None,
        },
    )


def _overview(result: VerifyResult) -> Section:
    rows: list[list[str | Badge]] = [
        [
            found.kind.capitalize(),
            EVIDENCE[found.kind].wording.what,
            _BADGES[found.verdict],
            found.skipped or f"{p_is(found.log10_p or 0)}. A match needs {_rule(EVIDENCE[found.kind])}.",
        ]
        for found in result.evidence
    ]
    text = (
        "One match is enough. p is the chance of so clear a result from an unrelated model, and allows for every test "
        "that was planned."
    )
    return Section(heading="The kinds of evidence", text=[text], table=Table(["Kind", "What", "Result", "Why"], rows))


def _cautions(result: VerifyResult) -> list[str]:
    recorded = "This is from a bundle. That its tensors and answers are the suspect's rests on its maker's word."
    rests = [f"The result rests on {listed}."] if (listed := rests_on(result)) else []
    return [*rests, *[recorded] * result.replayed, *result.warnings]


def _leaks(result: VerifyResult) -> Section:
    heading, count = "Whose copy it was", f"{result.customers:,} customer{'s' * (result.customers > 1)}"
    how = (
        f"Each copy that the owner issued has faint noise of its own. The suspect was tested for that of {count}, in "
        f"the same way as for the owner's. The chance of naming any innocent one is at most {NAMED_P:g}."
    )
    if not result.leaked_by:
        return Section(heading=heading, text=["No customer is named. That clears none of them.", how])
    rows = [
        [leak.customer, leak.kind.capitalize(), f"{leak.z:,.1f}", spelled(leak.log10_p)] for leak in result.leaked_by
    ]
    table = Table(["Customer", "Shown by", "z", "p"], rows, numbers=(2, 3))
    return Section(heading=heading, text=[how], table=table, points=LEAKS)


def _rival(rival: RivalCheck) -> Section:
    rule = next(_rule(kind) for kind in EVIDENCE.values() if kind.is_decisive)
    looks = {
        "This key's noise, in the model that the rival started from": rival.yours_in_theirs,
        "The rival's noise, in the model that this key's holder started from": rival.theirs_in_yours,
    }
    rows = [[name, "not tested" if found is None else spelled(found)] for name, found in looks.items()]
    text = f"Whoever marks a stolen model starts from one with the owner's noise. A match needs {rule}."
    return Section(
        heading="Whose mark came first", text=[rival.reason, text], table=Table(["Looked for", "p"], rows, numbers=(1,))
    )


def _rule(kind: EvidenceKind) -> str:
    return kind.wording.rule.replace("<=", "≤")


def _accuracies(result: VerifyResult) -> list[Section]:
    if result.accuracy is None:
        return []
    rows = [["Plain", percent(result.accuracy.clean)], ["Under the marks", percent(result.accuracy.patched)]]
    text = [f"The accuracies are from {result.images:,} images."]
    return [Section(heading="Accuracy", text=text, table=Table(["Images", "Accuracy"], rows, numbers=(1,)))]


def rests_on(result: VerifyResult) -> str:
    """The inputs that whoever judges must vouch for, in words."""
    return ", and on ".join(_UNSALTED[name] for name in result.rests_on)


def about_tensors(result: VerifyResult) -> str:
    """How the suspect's tensors stand to the claim's digest."""
    assert result.claim is not None
    if result.claim.same_tensors is not None:
        return f"the suspect's tensors {'are exactly' if result.claim.same_tensors else 'differ from'} the claimed ones"
    if result.coverage is None:
        return "the suspect's tensors were not compared with the claimed ones"
    return "the suspect is in another format, so its tensors were matched by their content"


def about_the_date(result: VerifyResult) -> str:
    if result.claim and result.claim.timestamp:
        return f"{result.claim.timestamp}, by {result.claim.authority}"
    if result.release and result.release.timestamp:
        return f"its timestamp says {result.release.timestamp}, which only --claim with --tsa-root checks"
    return "no timestamp was checked" if result.release is None else "the claim has no timestamp"


def _about_the_claim(result: VerifyResult) -> str:
    date = f" The claim's date: {about_the_date(result)}." if result.claim or result.release else ""
    if result.claim is None:
        return f"No public claim was checked, so this page does not show when the key was made.{date}"
    return f"The key opens the public claim, and {about_tensors(result)}.{date}"
