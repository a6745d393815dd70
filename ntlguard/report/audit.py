"""The page of `audit`."""

from dataclasses import replace

from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.audit import AttackResult, AuditResult, Verdicts
from ntlguard.evidence.base import Evidence
from ntlguard.report import plots
from ntlguard.report.limits import limits
from ntlguard.report.page import Badge, Figure, Page, Section, Table, percent
from ntlguard.report.verification import evidence_section

_OUTCOMES = {"held": Badge("held", "good"), "broken": Badge("broken", "bad")}
_THIEVES = {
    ProtectionKind.LOCK: "has no key, and wants the model to work on plain images",
    ProtectionKind.LICENCE: "has the key, and wants the model to work on another domain",
    ProtectionKind.RESTRICTION: "wants the model to work on the domain that it should fail on",
    ProtectionKind.GRID: "wants the model to work under the public grid",
}
GIVES = dict(zip(Verdicts.model_fields, ("publishes the file", "serves scores", "serves only labels"), strict=True))
_METHOD = (
    "Only these attacks were tried. Others, or other combinations of these, may do better.",
    "The thief's images came from the data's training split, and each attack's best setting was picked with further "
    "labelled images from there. A real thief may have less.",
    "Each attack ran once. A result near a threshold may fall the other way next time.",
)


def audit_page(result: AuditResult, evidence: Evidence | None, digest: str) -> Page:
    page = Page(
        title=f"Audit, suite {result.suite}",
        verdict=result.headline or "",
        tone="unsure",
        lead=[],
        sections=[
            *([evidence_section(evidence, "The marks against the controls, before any attack")] if evidence else []),
            limits(
                ProtectionKind(result.protection),
                *result.warnings,
                *(f"Not run: {name}. {reason}" for name, reason in result.skipped.items()),
                *_METHOD,
            ),
        ],
        facts={
            "Model": result.model,
            "Digest of its weights": digest,
            "Data": result.data,
            "Target": result.target,
            "Held-out images": f"{result.images:,}",
            "Suite": result.suite + (" (quick)" if result.quick else ""),
            "Time": f"{result.seconds:,.0f} s",
        },
    )
    return _by_access(page, result) if result.by_access else _by_outcome(page, result)


def _by_access(page: Page, result: AuditResult) -> Page:
    """For a mark, what matters is how much the thief gives away."""

    def badge(row: AttackResult, access: str, verdict: str) -> Badge:
        ruined = Badge("model ruined", "unsure")
        return Badge("caught", "good") if verdict == "owned" else Badge("gets away", "bad") if row.usable else ruined

    rows: list[list[str | Badge]] = [
        [
            _title(row),
            row.needs,
            f"{100 * row.clean_cost:z.1f}",
            *(badge(row, *verdict) for verdict in row.verdicts or ()),
        ]
        for row in result.attacks
    ]
    headings = ["Attack", "The thief needs", "Points lost", *(gives.capitalize() for gives in GIVES.values())]
    rule = (
        "The thief gets away if the ownership test no longer says 'owned', and the model lost at most "
        f"{100 * result.max_cost:.0f} points of accuracy. The less a thief gives away, the fewer tests can be run."
    )
    beaten = [
        GIVES[access]
        for access in GIVES
        if any(finding.escapes(access) for finding in (result.before, *result.attacks))
    ]
    return replace(
        page,
        verdict=f"A thief who {beaten[0]} can get away." if beaten else "No attack that was tried gets away.",
        tone="bad" if beaten else "good",
        lead=[f"If the thief {GIVES[access]}: {summary.headline}" for access, summary in result.by_access.items()],
        sections=[
            Section(heading="The attacks", text=[rule], table=Table(headings, rows, numbers=(2,))),
            *page.sections,
        ],
    )


def _title(row: AttackResult) -> str:
    return f"{row.title} ({row.setting})" if len(row.attempts) > 1 or row.attack == "chain" else row.title


def _by_outcome(page: Page, result: AuditResult) -> Page:
    rows, before = result.attacks, result.before
    worked = sum(row.outcome == "broken" for row in rows)
    rule = (
        f"An attack worked if the model then gets over {result.max_recovered:.1%} right where it should fail. "
        "Where the same effort buys as much without the model, stealing it gained nothing."
    )
    caption = "One bar for each attack, in the order of the table below."
    figure = Figure(plots.attacks(rows, result.max_recovered or 0), caption) if rows else None

    def cells(row: AttackResult) -> list[str | Badge]:
        seen = map(percent, (row.recovered, row.without_model))
        return [_title(row), row.needs, _OUTCOMES[str(row.outcome)], f"{100 * row.clean_cost:z.1f}", *seen]

    headings = [
        "Attack",
        "The thief needs",
        "Protection",
        "Points lost in normal use",
        "Accuracy recovered",
        "Without the model",
    ]
    table = Table(headings, list(map(cells, rows)), numbers=(3, 4, 5))
    return replace(
        page,
        tone="good" if before.outcome == "held" and not worked else "bad",
        lead=[
            f"{worked} of {len(rows)} attacks worked. They imitate a thief who "
            f"{_THIEVES[ProtectionKind(result.protection)]}.",
            f"Before any attack, accuracy is {before.clean_accuracy:.1%} in normal use, and "
            f"{percent(before.recovered)} where it should fail.",
        ],
        sections=[Section(heading="The attacks", text=[rule], figure=figure, table=table), *page.sections],
    )
