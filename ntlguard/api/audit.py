"""Attack a copy of the owner's own model, and say how well its protection holds."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from ntlguard.api.audit_plan import plan_audit
from ntlguard.api.failures import reporting_memory
from ntlguard.api.reports import Destination, existing_home
from ntlguard.attacks import ATTACKS
from ntlguard.attacks.base import Skipped
from ntlguard.attacks.judges import BarrierJudge, judge_for
from ntlguard.attacks.runner import cheapest, run_attacks
from ntlguard.attacks.scene import set_scene
from ntlguard.attacks.suite import MAX_COST, Suite
from ntlguard.core.errors import require_choice, require_range
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.limits import MAX_SEED, MAX_STEPS
from ntlguard.core.progress import note
from ntlguard.core.results import AttackResult, AuditResult, Finding
from ntlguard.core.workspace import Workspace
from ntlguard.report.audit import audit_page
from ntlguard.runtime import pick_device, tune


@reporting_memory()
def audit(
    model: PathLike,
    *,
    key: PathLike | None = None,
    data: PathLike | None = None,
    target: PathLike | None = None,
    quick: bool = False,
    attacks: str | Sequence[str] = (),
    steps: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    report: PathLike | None = None,
    force: bool = False,
) -> AuditResult:
    """Run the suite `standard-v1`. With `quick`, `attacks`, `steps` or `seed` it is called `custom`.

    `key`, `data` and `target` default to what the model's private folder records. The model's file is only read.
    """
    started = time.monotonic()
    suite = _suite([attacks] if isinstance(attacks, str) else attacks, steps, seed, quick=quick)
    place = pick_device(device)
    workspace, key_path = Workspace(as_path(model)), None if key is None else as_path(key)
    page = Destination.checked("audit", report, force=force)
    plan = plan_audit(workspace, key_path, data, target, suite)
    runtime = tune(place, plan.model.spec.architecture)
    scene = set_scene(plan.model, plan.key, plan.source, plan.target, plan.fresh, suite, runtime)

    note(f"Auditing the {scene.thief.protection} of {workspace.model} (suite {suite.name}, {place}).")
    judge = judge_for(scene)
    before = judge.measure(scene.thief.model)
    evidence = judge.evidence
    note(f"Before any attack: {before.summary}")
    found = list(run_attacks(judge))
    rows = [row for row in found if isinstance(row, AttackResult)]
    limit = judge.limit if isinstance(judge, BarrierJudge) else None
    first = cheapest(rows) if before.outcome == "held" else None
    result = AuditResult(
        suite=suite.name,
        quick=quick,
        model=workspace.model,
        protection=scene.thief.protection,
        data=plan.source.name,
        target=plan.target.name if plan.target else None,
        headline=_headline(before, first, len(rows)),
        cheapest=first.name if first else None,
        before=before,
        attacks=rows,
        skipped={row.name: row.reason for row in found if isinstance(row, Skipped)},
        warnings=[*plan.warnings, *_doubts(rows, suite, limit)],
        max_cost=MAX_COST,
        max_recovered=limit,
        images=len((judge.blocked if isinstance(judge, BarrierJudge) else scene.allowed).test),
        settings=asdict(suite),
        seconds=time.monotonic() - started,
    )
    file = page.write(lambda: audit_page(result, evidence, plan.digest), existing_home(key_path, None) or workspace)
    return result.model_copy(update={"report": file})


def _suite(attacks: Sequence[str], steps: int | None, seed: int | None, *, quick: bool) -> Suite:
    require_range("--steps", steps, 1, MAX_STEPS, "the most steps per attempt")
    require_range("--seed", seed, 0, MAX_SEED, "the seed")
    for name in attacks:
        require_choice("--attack", name, ATTACKS)
    suite = Suite().quick() if quick else Suite()
    if attacks:
        suite = replace(suite, attacks=tuple(name for name in ATTACKS if name in attacks))
    return replace(suite.capped(steps) if steps else suite, seed=suite.seed if seed is None else seed)


def _headline(before: Finding, first: AttackResult | None, tried: int) -> str:
    if before.outcome != "held":
        return "The protection does not hold even without an attack."
    if first is None:
        return f"No attack worked, of the {tried} that {'was' if tried == 1 else 'were'} tried."
    return f"The cheapest attack that worked: {first.title[0].lower()}{first.title[1:]}. It needs {first.needs}."


def _lost_in_trial(row: AttackResult) -> bool:
    return any(attempt.verdict != "owned" for attempt in row.attempts)


def _doubts(rows: list[AttackResult], suite: Suite, limit: float | None) -> list[str]:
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
