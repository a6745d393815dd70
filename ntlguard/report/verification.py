"""The page of `verify`."""

import math
from collections.abc import Mapping

from ntlguard.keys.patterns import MARKS, PATCHES
from ntlguard.ownership.evidence.base import Evidence
from ntlguard.ownership.evidence.patches import OWNED_EFFECT, OWNED_P, PatchEvidence
from ntlguard.ownership.queries import PROBES
from ntlguard.report import plots
from ntlguard.report.limits import VERDICT
from ntlguard.report.page import Figure, Page, Section, Table, Tone, percent
from ntlguard.results.verification import Verdict, VerifyResult

_VERDICTS: dict[Verdict, tuple[str, Tone]] = {
    "owned": ("The suspect carries this key's secret marks.", "good"),
    "no-evidence": ("There is no evidence that the suspect carries this key's marks.", "bad"),
    "inconclusive": ("The test cannot tell whether the suspect is a copy.", "unsure"),
}


def odds(p_value: float) -> str:
    """Rounded towards the likelier, so that the words never claim more than the number."""
    if p_value > 0.01:
        return f"for up to {math.ceil(100 * p_value)} keys in 100"
    zeros = math.floor(math.log10(1 / p_value))
    return f"for at most 1 key in {int(1 / p_value / 10**zeros) * 10**zeros:,}"


def evidence_section(evidence: PatchEvidence, heading: str = "The marks against the controls") -> Section:
    return Section(
        heading=heading,
        text=[
            f"The secret key yields {PATCHES} faint patterns, all made alike. Only {MARKS} of them, the marks, were "
            f"trained into the owner's model. The others are controls. Each pattern was laid over the same {PROBES} "
            "images, and the changed answers were counted.",
            "A model that has nothing to do with the key cannot know which patterns are the marks. It would single "
            f"them out at least as clearly as this one did {odds(evidence.p_value)} (p = {evidence.p_value:.2g}).",
        ],
        figure=Figure(
            plots.marks_and_controls(evidence.scores, MARKS, PROBES),
            "In a marked model the marks stand to the right of nearly all controls. In any other they lie among them.",
        ),
    )


def verify_page(result: VerifyResult, evidence: Evidence | None, facts: Mapping[str, object]) -> Page:
    verdict, tone = _VERDICTS[result.verdict]
    rows = [
        ["Accuracy on plain images", percent(result.accuracy.clean), ""],
        ["Accuracy under the marks", percent(result.accuracy.patched), ""],
    ]
    patches = evidence if isinstance(evidence, PatchEvidence) else None
    if patches:
        rows += [
            ["p-value: the chance of such a result from an unrelated model", f"{patches.p_value:.2g}", f"≤ {OWNED_P}"],
            ["Effect: how much more the marks change than the controls", f"{patches.effect:.2f}", f"≥ {OWNED_EFFECT}"],
            ["Queries left unanswered", f"{result.missing:,} of {result.queries:,}", ""],
            ["Ways of feeding it that the p-value allows for", str(result.ways), ""],
        ]
    figures = Section(
        heading="Figures",
        text=[f"The accuracies are from {result.images:,} held-out images."],
        table=Table(["Measure", "Found", "A match needs"], rows, numbers=(1, 2)),
    )
    return Page(
        title="Ownership test",
        verdict=verdict,
        tone=tone,
        lead=[f"Verdict: {result.verdict}. {result.reason}", _about_the_claim(result)],
        sections=[
            *([evidence_section(patches)] if patches else []),
            figures,
            Section(heading="Limits", points=VERDICT),
        ],
        facts={
            **facts,
            "Fed as": result.fed_as,
            "Claim's commitment": result.claim.commitment if result.claim else None,
        },
    )


def _about_the_claim(result: VerifyResult) -> str:
    if result.claim is None:
        return "No public claim was checked, so this page does not show when the key was made."
    weights = {True: "are exactly", False: "differ from", None: "could not be compared with"}[result.claim.same_tensors]
    return (
        f"The key opens the public claim, and the suspect's weights {weights} the claimed ones. "
        "The claim's date has to be shown separately."
    )
