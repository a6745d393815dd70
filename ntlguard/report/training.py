"""The pages of `train`, `authorize` and `adapt`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.training import AdaptResult, AuthorizeResult, Check, PhaseRecord, RunResult, TrainResult
from ntlguard.evidence.base import Evidence
from ntlguard.report import plots
from ntlguard.report.limits import limits
from ntlguard.report.page import Badge, Figure, Page, Section, Table, percent
from ntlguard.report.verification import evidence_section

_UNATTACKED = "No attack was tried here. 'ntlguard audit' measures how well the protection holds against a thief."
_FAILED = "Do not ship it as protected. The failed checks are below."


@dataclass(frozen=True)
class RunDetails:
    """What a result does not hold."""

    kind: ProtectionKind
    success: str
    """The headline once the protection has taken."""
    blocked_images: str
    phases: Sequence[PhaseRecord]
    evidence: Evidence | None
    facts: Mapping[str, object]


def training_page(result: RunResult, run: RunDetails) -> Page:
    if isinstance(result, TrainResult):
        return _train_page(result, run)
    return _lock_page(result, run) if isinstance(result, AuthorizeResult) else _adapt_page(result, run)


def _train_page(result: TrainResult, run: RunDetails) -> Page:
    accuracy = result.accuracy
    lead = f"It answers {accuracy.allowed:.1%} of ordinary images correctly"
    rows: dict[str, float | None] = {"Ordinary images": accuracy.allowed}
    if accuracy.blocked is not None:
        lead += f" ({accuracy.baseline:.1%} before protection), and {accuracy.blocked:.1%} of those it should fail on"
        rows |= {
            "Ordinary images, before protection": accuracy.baseline,
            run.blocked_images.capitalize(): accuracy.blocked,
            "Those again, taking the least likely answer": accuracy.least_likely,
        }
    rows |= {f"Another domain: {name}": other.accuracy for name, other in result.against.items()}
    return Page(
        title="Training report",
        verdict="The protection did not take." if result.took is False else run.success,
        tone="unsure" if result.took is None else "good" if result.took else "bad",
        lead=[lead + ".", *([_FAILED] if result.took is False else []), *result.warnings],
        sections=[
            _accuracies(rows),
            _checks(result.checks),
            *([evidence_section(run.evidence)] if run.evidence else []),
            _curves(run),
            limits(run.kind, *([] if run.kind is ProtectionKind.NONE else [_UNATTACKED])),
        ],
        facts=run.facts,
    )


def _lock_page(result: AuthorizeResult, run: RunDetails) -> Page:
    accuracy, handling = result.accuracy, result.handling
    rows = {
        "With the key": accuracy.stamped,
        "Before protection": accuracy.baseline,
        "Without a key": accuracy.unstamped,
        "Without a key, taking the least likely answer": accuracy.least_likely,
        "With the best of the wrong keys tried": accuracy.wrong_key_max,
        "Guessing": accuracy.chance,
        "With the key, then saved as JPEG at quality 90": handling.jpeg_90,
        "With the key, then saved as JPEG at quality 75": handling.jpeg_75,
        "With the key, then shrunk to three quarters": handling.resize,
        "With the key, then shifted by a pixel": handling.shift,
    }
    for name, other in result.against.items():
        rows |= {f"With the key, on {name}": other.stamped, f"Without a key, on {name}": other.unstamped}
    lead = f"It is right on {accuracy.stamped:.1%} of images with the key, and on {accuracy.unstamped:.1%} without."
    return Page(
        title="Licensing report",
        verdict=run.success if result.took else "The lock did not take.",
        tone="good" if result.took else "bad",
        lead=[lead, *([] if result.took else [_FAILED]), *result.warnings],
        sections=[_accuracies(rows), _checks(result.checks), _curves(run), limits(ProtectionKind.LOCK, _UNATTACKED)],
        facts=run.facts,
    )


def _adapt_page(result: AdaptResult, run: RunDetails) -> Page:
    accuracy, gap = result.accuracy, result.divergence
    verdict = "The model is adapted. The new domain has no labels to check it by."
    gained = False
    if accuracy.target is not None and accuracy.before is not None:
        verdict = f"On the new domain, accuracy went from {accuracy.before:.1%} to {accuracy.target:.1%}."
        gained = accuracy.target > accuracy.before
    if result.collapsed:
        verdict = "Adapting failed, so the model from before was kept."
    rows = {"The new domain": accuracy.target, "The new domain, before adapting": accuracy.before}
    return Page(
        title="Adaptation report",
        verdict=verdict,
        tone="good" if gained else "unsure",
        lead=[
            f"The gap between the domains, as the model sees them, went from {gap.before:.2f} to {gap.after:.2f}. "
            "At 0 they look alike, and at 2 they are fully apart.",
            *result.warnings,
        ],
        sections=[
            _accuracies(rows | {f"Source: {name}": found for name, found in accuracy.sources.items()}),
            _curves(run),
            limits(ProtectionKind.NONE, "Adapting without labels can lower accuracy, even where the gap shrinks."),
        ],
        facts=run.facts,
    )


def _accuracies(rows: Mapping[str, float | None]) -> Section:
    cells = [[name, percent(share)] for name, share in rows.items() if share is not None]
    text = "Measured on held-out images, which had no part in training."
    return Section(heading="Accuracy", text=[text], table=Table(["Images", "Correct"], cells, numbers=(1,)))


def _checks(checks: Sequence[Check]) -> Section:
    rows: list[list[str | Badge]] = [
        [
            Badge("passed", "good") if check.passed else Badge("failed", "bad"),
            check.detail[0].upper() + check.detail[1:],
        ]
        for check in checks
    ]
    return Section(heading="Checks", table=Table(["Result", "Condition"], rows))


def _curves(run: RunDetails) -> Section:
    caption = (
        "Each line is one kind of error that training works to lower. They fall, and may jump where hardening begins."
    )
    return Section(heading="How training went", figure=Figure(plots.curves(run.phases), caption))
