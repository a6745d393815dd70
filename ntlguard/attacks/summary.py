"""An audit's rows in a few words."""

from ntlguard.attacks.runner import cheapest
from ntlguard.attacks.suite import Suite
from ntlguard.results.audit import AttackResult, ByAccess, Finding

_NOT_CAUGHT = {
    "weights": "Not caught, even without an attack.",
    "scores": "Not caught, even without an attack. That takes 'ntlguard mark --data', or patches.",
    "labels": "Not caught, even without an attack. That takes patches, which 'ntlguard train --patch' adds.",
}


def headline(holds: bool, first: AttackResult | None, tried: int) -> str:
    if not holds:
        return "The protection does not hold even without an attack."
    if first is None:
        return f"No attack worked, of the {tried} that {'was' if tried == 1 else 'were'} tried."
    title = first.title[0].lower() + first.title[1:] + f" ({first.setting})" * (first.attack == "chain")
    return f"The cheapest attack that worked: {title}. It needs {first.needs}."


def by_access(before: Finding, rows: list[AttackResult]) -> dict[str, ByAccess]:
    found = {}
    for access, verdict in before.verdicts or ():
        first = cheapest(rows, access) if verdict == "owned" else None
        words = _NOT_CAUGHT[access] if verdict != "owned" else headline(True, first, len(rows))
        found[access] = ByAccess(headline=words, cheapest=first.name if first else None)
    return found


def doubts_about_rows(rows: list[AttackResult], suite: Suite, limit: float | None) -> list[str]:
    """Signs that a row flatters the protection."""
    doubts = []
    if suite.long_steps < Suite().long_steps and any(row.steps for row in rows):
        doubts.append(
            f"The attacks trained for less time than in {suite.standard}, so some that failed here may work there."
        )
    if close := [row.name for row in rows if row.verdict == "owned" and _lost_in_trial(row)]:
        doubts.append(f"The mark outlasted these on held-out images, but not on validation images: {', '.join(close)}.")
    if unfinished := [row.name for row in rows if _ruined(row) and row.steps]:
        doubts.append(f"With more data or steps, these may win back the accuracy they lost: {', '.join(unfinished)}.")
    if outdone := [row.name for row in rows if row.survived and limit and (row.without_model or 0) > limit]:
        doubts.append(f"These failed, but the same labels train a working model without yours: {', '.join(outdone)}.")
    return doubts


def _ruined(row: AttackResult) -> bool:
    if row.z and row.verdicts:
        return not row.usable and row.verdicts.weights != "owned"
    return row.outcome == "ruined"


def _lost_in_trial(row: AttackResult) -> bool:
    return any(attempt.verdict != "owned" for attempt in row.attempts)
