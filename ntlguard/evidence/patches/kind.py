"""The evidence `patches`. The protection `Mark` trains it in."""

from ntlguard.core.odds import odds, p_is, spelled
from ntlguard.evidence.base import Evidence, EvidenceContext, EvidenceKind, Exhibit, Wording
from ntlguard.evidence.images import METERED_SAMPLE
from ntlguard.evidence.patches.detect import OWNED_EFFECT, OWNED_P, PatchEvidence, detect
from ntlguard.evidence.patches.queries import QUERIES
from ntlguard.suspects.base import Access
from ntlguard.vault.keys import patterns


class Patches(EvidenceKind):
    name = PatchEvidence.kind
    needs = Access.LABELS
    is_trained_in = True
    wording = Wording(
        what="Secret patterns under which the model was trained to fail. Testing them needs only its answers.",
        shows_in="the labels that a copy serves",
        added_by="ntlguard train --patch",
        rule=f"p <= {OWNED_P:g} and an effect of {OWNED_EFFECT}",
    )

    def test(self, case: EvidenceContext, tests: int) -> Evidence:
        return detect(case, tests)

    def most_queries(self, case: EvidenceContext) -> int:
        return len(case.suspect.input_formats()) * (METERED_SAMPLE + QUERIES)

    def describe(self, evidence: Evidence) -> Exhibit:
        assert isinstance(evidence, PatchEvidence)
        return Exhibit(
            heading="The patches: the marks against the controls",
            text=[
                f"The secret key yields {patterns.PATCHES} faint patterns, all made alike. Only {patterns.MARKS} of "
                "them, the marks, were trained into the owner's model. The others are controls. Each pattern was laid "
                f"over the same {evidence.probes} images, and the changed answers were counted."
                + " An answer that only grew less sure counted in part."
                * evidence.by_scores,
                "A model that has nothing to do with the key cannot know which patterns are the marks. It would single "
                f"them out at least as clearly as this one did {odds(evidence.log10_p)} ({p_is(evidence.log10_p)}).",
            ],
            plot=("marks_and_controls", (evidence.scores, patterns.MARKS, evidence.probes)),
            caption="In a marked model the marks stand right of nearly all controls. In any other they lie among them.",
            figures=[
                ("p: the chance of such a result from an unrelated model", spelled(evidence.log10_p), f"≤ {OWNED_P}"),
                ("Effect: how much more the marks change than controls", f"{evidence.effect:.2f}", f"≥ {OWNED_EFFECT}"),
                ("Queries left unanswered", f"{evidence.missing:,} of {evidence.queries:,}", ""),
                ("Ways of feeding it that the p-value allows for", str(evidence.ways), ""),
            ],
        )


PATCHES = Patches()
