"""The page of `verify`."""

import math
from collections.abc import Mapping

from ntlguard.keys.patterns import MARKS, PATCHES
from ntlguard.ownership.evidence import TESTS
from ntlguard.ownership.evidence.combine import Findings
from ntlguard.ownership.evidence.correlation import NoiseEvidence
from ntlguard.ownership.evidence.patches import OWNED_EFFECT, OWNED_P, PatchEvidence
from ntlguard.ownership.tracing import NAMED_P
from ntlguard.report import plots
from ntlguard.report.limits import LEAKS, VERDICT
from ntlguard.report.page import Badge, Figure, Page, Section, Table, Tone, percent
from ntlguard.results.verification import RivalCheck, Unsalted, Verdict, VerifyResult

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
_KINDS = {
    "weights": "Faint secret noise in the numbers that the model is made of. Testing it needs the suspect's file.",
    "scores": "A secret slant in how sure the model is of each answer. Testing it needs the suspect's scores.",
    "patches": "Secret patterns under which the model was trained to fail. Testing them needs only its answers.",
}
_HOW = {
    "weights": "Before it shipped, the owner added faint noise, drawn from the secret key, to the model's weights, and "
    "kept the model as it was before. This test takes what sets the suspect apart from that earlier model, without "
    "looking at the key, and then measures how far that difference follows the key's noise.",
    "scores": "Before it shipped, the owner slanted the model's scores a little, in a way drawn from the secret key. "
    "This test asks the suspect about ordinary images, takes the part of its scores that the unslanted model does not "
    "explain, without looking at the key, and then measures how far that part follows the key's slant.",
}
_MOST_ZEROS = 20
_SMALLEST_LOG10_P = -100
_UNSALTED: dict[Unsalted, str] = {
    "data": "images that the claim does not cover",
    "classes": "the order of --classes",
    "code": "the py: code that ran the suspect",
    "answers": "the challenge's answers",
}


def spelled(log10_p: float) -> str:
    """Rounded up."""
    if log10_p < _SMALLEST_LOG10_P:
        return f"< 1e{_SMALLEST_LOG10_P}"
    if log10_p > -2:
        return f"{math.ceil(100 * 10**log10_p) / 100:g}"
    power = math.floor(log10_p)
    digit = math.ceil(10 ** (log10_p - power) - 1e-9)
    return f"1e{power + 1}" if digit == 10 else f"{digit}e{power}"


def p_is(log10_p: float) -> str:
    return f"p {'= ' * (log10_p >= _SMALLEST_LOG10_P)}{spelled(log10_p)}"


def odds(log10_p: float) -> str:
    """Rounded towards the likelier, so that the words never claim more than the number."""
    if log10_p > -2:
        return f"for up to {math.ceil(100 * 10**log10_p)} keys in 100"
    zeros = math.floor(-max(log10_p, _SMALLEST_LOG10_P))
    if zeros > _MOST_ZEROS:
        return f"for at most 1 key in a number with {zeros:,} zeros"
    return f"for at most 1 key in {int(10 ** (-log10_p - zeros) + 1e-9) * 10**zeros:,}"


def noise_section(evidence: NoiseEvidence) -> Section:
    asked = f" It took {evidence.queries:,} queries." if evidence.queries else ""
    return Section(
        heading=f"The {evidence.kind}: this key against {len(evidence.strangers):,} strangers",
        text=[
            _HOW[evidence.kind] + asked,
            f"The measure, z, is {evidence.z:z,.1f}, and a match needs {evidence.z_needed:.1f}. A model that has "
            f"nothing to do with the key would score at least this much {odds(evidence.log10_p)} "
            f"({p_is(evidence.log10_p)}). That holds even if it was built on the same public model.",
        ],
        figure=Figure(
            plots.among_strangers(evidence.z, evidence.strangers, evidence.z_needed),
            "Each stranger is a simulated key, tested on the same suspect. A key that marked it stands far right.",
        ),
    )


def evidence_section(evidence: PatchEvidence, heading: str = "The patches: the marks against the controls") -> Section:
    return Section(
        heading=heading,
        text=[
            f"The secret key yields {PATCHES} faint patterns, all made alike. Only {MARKS} of them, the marks, were "
            f"trained into the owner's model. The others are controls. Each pattern was laid over the same "
            f"{evidence.probes} images, and the changed answers were counted."
            + " An answer that only grew less sure counted in part."
            * evidence.by_scores,
            "A model that has nothing to do with the key cannot know which patterns are the marks. It would single "
            f"them out at least as clearly as this one did {odds(evidence.log10_p)} ({p_is(evidence.log10_p)}).",
        ],
        figure=Figure(
            plots.marks_and_controls(evidence.scores, MARKS, evidence.probes),
            "In a marked model the marks stand to the right of nearly all controls. In any other they lie among them.",
        ),
    )


def verify_page(result: VerifyResult, findings: Findings, facts: Mapping[str, object]) -> Page:
    verdict, tone = _VERDICTS[result.verdict]
    if result.rival and result.rival.first == "rival":
        verdict, tone = "The rival's mark came first.", "bad"
    elif result.matches_unmarked and result.verdict == "no-evidence":
        verdict, tone = "The suspect is the model from before it was marked.", "unsure"
    patches = findings["patches"]
    return Page(
        title="Ownership test",
        verdict=verdict,
        tone=tone,
        lead=[f"Verdict: {result.verdict}. {result.reason}", _about_the_claim(result), *_cautions(result)],
        sections=[
            *([_rival(result.rival)] if result.rival else []),
            *([_leaks(result)] if result.customers else []),
            _overview(result),
            *(noise_section(it) for it in findings.values() if isinstance(it, NoiseEvidence)),
            *([evidence_section(patches)] if isinstance(patches, PatchEvidence) else []),
            *_figures(result, patches if isinstance(patches, PatchEvidence) else None),
            Section(heading="Limits", points=VERDICT),
        ],
        facts={
            **facts,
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
            it.kind.capitalize(),
            _KINDS[it.kind],
            _BADGES[it.verdict],
            it.skipped or f"{p_is(it.log10_p or 0)}. A match needs {TESTS[it.kind].rule.replace('<=', '≤')}.",
        ]
        for it in result.evidence
    ]
    text = (
        "One match is enough. p is the chance of so clear a result from an unrelated model, and allows for every test "
        "that was planned."
    )
    return Section(heading="Three kinds of evidence", text=[text], table=Table(["Kind", "What", "Result", "Why"], rows))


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
    rows = [[it.customer, it.kind.capitalize(), f"{it.z:,.1f}", spelled(it.log10_p)] for it in result.leaked_by]
    table = Table(["Customer", "Shown by", "z", "p"], rows, numbers=(2, 3))
    return Section(heading=heading, text=[how], table=table, points=LEAKS)


def _rival(rival: RivalCheck) -> Section:
    rule = TESTS["weights"].rule.replace("<=", "≤")
    looks = {
        "This key's noise, in the model that the rival started from": rival.yours_in_theirs,
        "The rival's noise, in the model that this key's holder started from": rival.theirs_in_yours,
    }
    rows = [[name, "not tested" if found is None else spelled(found)] for name, found in looks.items()]
    text = f"Whoever marks a stolen model starts from one with the owner's noise. A match needs {rule}."
    return Section(
        heading="Whose mark came first",
        text=[rival.reason, text],
        table=Table(["Looked for", "p"], rows, numbers=(1,)),
    )


def _figures(result: VerifyResult, patches: PatchEvidence | None) -> list[Section]:
    rows, text = [], []
    if result.accuracy:
        text.append(f"The accuracies are from {result.images:,} images.")
        rows += [
            ["Accuracy on plain images", percent(result.accuracy.clean), ""],
            ["Accuracy under the marks", percent(result.accuracy.patched), ""],
        ]
    if patches:
        rows += [
            ["p-value: the chance of such a result from an unrelated model", spelled(patches.log10_p), f"≤ {OWNED_P}"],
            ["Effect: how much more the marks change than the controls", f"{patches.effect:.2f}", f"≥ {OWNED_EFFECT}"],
            ["Queries left unanswered", f"{result.missing:,} of {result.queries:,}", ""],
            ["Ways of feeding it that the p-value allows for", str(result.ways), ""],
        ]
    table = Table(["Measure", "Found", "A match needs"], rows, numbers=(1, 2))
    return [Section(heading="The patches in figures", text=text, table=table)] if rows else []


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
