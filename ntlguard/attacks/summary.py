"""An audit's rows in a few words."""

from ntlguard.attacks.suite import Suite
from ntlguard.results.audit import AttackResult, Finding


def headline(before: Finding, first: AttackResult | None, tried: int) -> str:
    if before.outcome != "held":
        return "The protection does not hold even without an attack."
    if first is None:
        return f"No attack worked, of the {tried} that {'was' if tried == 1 else 'were'} tried."
    return f"The cheapest attack that worked: {first.title[0].lower()}{first.title[1:]}. It needs {first.needs}."


def doubts_about_rows(rows: list[AttackResult], suite: Suite, limit: float | None) -> list[str]:
    """Signs that a row flatters the protection."""
    doubts = []
    if suite.long_steps < Suite().long_steps and any(row.steps for row in rows):
        doubts.append("The attacks trained for less time than in standard-v1, so some that failed here may work there.")
    if close := [row.name for row in rows if row.verdict == "owned" and _lost_in_trial(row)]:
        doubts.append(f"The mark outlasted these on held-out images, but not on validation images: {', '.join(close)}.")
    if unfinished := [row.name for row in rows if row.outcome == "ruined" and row.steps]:
        doubts.append(f"With more data or steps, these may win back the accuracy they lost: {', '.join(unfinished)}.")
    if outdone := [row.name for row in rows if row.survived and limit and (row.without_model or 0) > limit]:
        doubts.append(f"These failed, but the same labels train a working model without yours: {', '.join(outdone)}.")
    return doubts


def _lost_in_trial(row: AttackResult) -> bool:
    return any(attempt.verdict != "owned" for attempt in row.attempts)
