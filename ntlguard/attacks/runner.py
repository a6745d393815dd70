"""Run a suite's attacks, one after the other."""

import time
from collections.abc import Iterator

from ntlguard.attacks import ATTACKS
from ntlguard.attacks.base import Attack, Skipped
from ntlguard.attacks.judges import Judge
from ntlguard.core.progress import note, quiet
from ntlguard.core.results.audit import AttackResult
from ntlguard.models.runtime import seeded


def run_attacks(judge: Judge) -> Iterator[AttackResult | Skipped]:
    planned = [(family, one) for family in judge.thief.suite.attacks for one in ATTACKS[family](judge.thief)]
    for number, (family, attack) in enumerate(planned, 1):
        with quiet():
            row = attack if isinstance(attack, Skipped) else _run(family, attack, judge)
        note(f"[{number}/{len(planned)}] {row.name}: {'skipped' if isinstance(row, Skipped) else row.summary}")
        yield row


def _run(family: str, attack: Attack, judge: Judge) -> AttackResult | Skipped:
    started = time.monotonic()
    if (best := judge.best(attack)) is None:
        return Skipped(attack.name, "Its training diverged at every rate.")
    setting, model, attempts = best
    with seeded(judge.thief.suite.seed, judge.thief.runtime.device):
        finding = judge.measure(model, attack.label_budget).finding
    return AttackResult(
        name=attack.name,
        attack=family,
        title=attack.title,
        setting=setting,
        attempts=attempts,
        seconds=time.monotonic() - started,
        **attack.budgets.get(setting, attack.budget).model_dump(),
        **finding.model_dump(),
    )


def cheapest(rows: list[AttackResult], access: str | None = None) -> AttackResult | None:
    """Of those that worked: against the verdict for this kind of access, or else against the protection."""
    return min(
        (row for row in rows if (row.escapes(access) if access else row.outcome == "broken")),
        key=lambda row: (*row.price, row.clean_cost if row.recovered is None else -row.recovered),
        default=None,
    )
