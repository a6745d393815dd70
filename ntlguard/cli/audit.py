"""`ntlguard audit`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import ntlguard
from ntlguard.cli.common import row

if TYPE_CHECKING:
    from ntlguard.core.results.audit import AttackResult


def describe(result: "ntlguard.AuditResult") -> Iterator[str]:
    yield from _by_access(result) if result.by_access else _by_outcome(result)
    yield from (row("skipped", f"{name}: {reason}") for name, reason in result.skipped.items())
    yield from (row("warning", warning) for warning in result.warnings)
    if result.report:
        yield row("report", result.report)
    yield "An attack that was not tried may still work."


def _budget(attack: "AttackResult") -> str:
    images = attack.unlabelled_images + attack.stamped_images
    return f"{attack.labelled_images:7,}{images:8,}{attack.steps:7,}{100 * attack.clean_cost:z7.1f}"


def _by_access(result: "ntlguard.AuditResult") -> Iterator[str]:
    from ntlguard.report.audit import GIVES

    yield from (f"If the thief {GIVES[access]}: {summary.headline}" for access, summary in result.by_access.items())
    yield f"Suite {result.suite}{f' (from {result.based_on})' * (result.suite != result.based_on)}."
    yield f"Before any attack: {result.before.summary}"
    yield ""
    width = max((len(attack.name) for attack in result.attacks), default=6) + 2
    accesses = "".join(f"{name:>14}" for name in ("by file", "by scores", "by labels"))
    yield f"{'attack':<{width}}{'labels':>7}{'images':>8}{'steps':>7}{'cost':>7}{accesses}"
    for attack in result.attacks:
        shown = (verdict.upper() if attack.escapes(access) else verdict for access, verdict in attack.verdicts or ())
        yield f"{attack.name:<{width}}{_budget(attack)}{''.join(f'{verdict:>14}' for verdict in shown)}"
    yield ""
    yield row("images", "those without labels")
    yield row("cost", "points of clean accuracy lost")
    yield row("CAPITALS", f"the thief gets away, at a cost of {100 * result.max_cost:.0f} points or less")


def _by_outcome(result: "ntlguard.AuditResult") -> Iterator[str]:
    worked = sum(attack.outcome == "broken" for attack in result.attacks)
    yield str(result.headline)
    yield f"Suite {result.suite} on the {result.protection}: {worked} of {len(result.attacks)} attacks worked."
    yield f"Before any attack: {result.before.summary}"
    yield ""
    width = max((len(attack.name) for attack in result.attacks), default=6) + 2
    last = f"{'recovered':>11}{'no model':>10}"
    yield f"{'attack':<{width}}{'outcome':<8}{'labels':>7}{'images':>8}{'steps':>7}{'cost':>7}{last}"
    for attack in result.attacks:
        alone = "" if attack.without_model is None else f"{attack.without_model:.1%}"
        last = f"{attack.recovered:11.1%}{alone:>10}"
        outcome = "held" if attack.outcome == "held" else "BROKEN"
        yield f"{attack.name:<{width}}{outcome:<8}{_budget(attack)}{last}"
    yield ""
    yield row("images", "those without labels")
    yield row("cost", "points of clean accuracy lost")
    yield row("BROKEN", f"over {result.max_recovered:.1%} recovered")
    yield row("no model", "what the same budget buys without your model")
