"""Attack a copy of the owner's own model, and say how well its protection holds."""

import time
from collections.abc import Sequence
from dataclasses import asdict

from ntlguard.attacks.base import Skipped
from ntlguard.attacks.context import audit_context
from ntlguard.attacks.judges import BarrierJudge, judge_for
from ntlguard.attacks.plan import check_suite, plan_audit, suite_for
from ntlguard.attacks.runner import cheapest, run_attacks
from ntlguard.attacks.suite import MAX_COST
from ntlguard.attacks.summary import by_access, doubts_about_rows, headline
from ntlguard.core.files import PathLike, optional_path
from ntlguard.core.memory import reporting_memory
from ntlguard.core.progress import note
from ntlguard.keys.key import remembering_piped_keys
from ntlguard.models.code import Backbone
from ntlguard.models.description import describe
from ntlguard.models.io.locate import ModelLike, locate_model
from ntlguard.models.io.stored import path_of
from ntlguard.report.audit import audit_page
from ntlguard.report.destination import Destination
from ntlguard.results.audit import AttackResult, AuditResult
from ntlguard.runtime import pick_device
from ntlguard.vault.folder import Vault, existing_vault


@reporting_memory()
@remembering_piped_keys()
def audit(
    model: ModelLike,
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
    suite: str | None = None,
    backbone: Backbone | None = None,
    weights: str | None = None,
) -> AuditResult:
    """Attack a copy of your own model, and report how well its protection holds.

    With `quick`, `attacks`, `steps` or `seed` the suite is called `custom`.

    Args:
        model: A file, a timm or transformers folder, a Hub id, or a `torch.nn.Module`. It is only read.
        key: Its key. None: the one in its private folder.
        data: Images of its domain. None: the training data that the private folder records.
        target: The domain that the thief wants. None: the one that the private folder records.
        quick: Run every attack, but with less training and fewer images.
        attacks: Run only these, by their names in `ntlguard.attacks.ATTACKS`.
        steps: A cap on each of the thief's trainings.
        seed: Seeds the thief's images and training.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        report: Where the web page goes. None: into the private folder.
        force: Replace an existing `report`.
        suite: `standard-v1` or `standard-v2`. None: the second for a model with the `weights` evidence.
        backbone: The code that builds a network of your own.
        weights: Which of a checkpoint's sets of weights to take, such as `state_dict_ema`.

    Returns:
        A row for each attack, and the cheapest one that worked.

    Example:
        >>> found = ntlguard.audit("model.safetensors", quick=True)
        >>> print(found.headline)
    """
    started = time.monotonic()
    names = [attacks] if isinstance(attacks, str) else attacks
    check_suite(suite, names, steps, seed)
    place = pick_device(device)
    given, key_path = locate_model(model), optional_path(key)
    vault = Vault(path_of(given))
    page = Destination.checked("audit", report, force=force)
    plan = plan_audit(given, key_path, data, target, seed or 0, describe(backbone=backbone, weights=weights))
    chosen = suite_for(plan, suite, names, steps, seed, quick=quick)
    runtime = plan.model.source.runtime(place)
    context = audit_context(plan.model, plan.key, plan.source, plan.target, plan.fresh, chosen, runtime, plan.claimed)

    note(f"Auditing the {context.thief.protection} of {vault.model} (suite {chosen.name}, {place}).")
    judge = judge_for(context)
    unattacked = judge.measure(context.thief.model)
    before, evidence = unattacked.finding, unattacked.evidence
    note(f"Before any attack: {before.summary}")
    found = list(run_attacks(judge))
    rows = [row for row in found if isinstance(row, AttackResult)]
    limit = judge.limit if isinstance(judge, BarrierJudge) else None
    first = cheapest(rows) if before.outcome == "held" else None
    each, without_patches = by_access(before, rows) if before.z else {}, "patches" not in plan.claimed.tests
    result = AuditResult(
        suite=chosen.name,
        based_on=chosen.standard,
        quick=quick,
        model=vault.model,
        protection=context.thief.protection.value,
        data=plan.source.name,
        target=plan.target.name if plan.target else None,
        headline=each["labels"].headline if without_patches else headline(before.outcome == "held", first, len(rows)),
        evidence=list(plan.claimed.tests) if before.verdicts else [],
        by_access=each,
        cheapest=first.name if first else None,
        before=before,
        attacks=rows,
        skipped={row.name: row.reason for row in found if isinstance(row, Skipped)},
        warnings=[*plan.warnings, *doubts_about_rows(rows, chosen, limit)],
        max_cost=MAX_COST,
        max_recovered=limit,
        images=len((judge.blocked if isinstance(judge, BarrierJudge) else context.allowed).test),
        settings=asdict(chosen),
        seconds=time.monotonic() - started,
    )
    file = page.write(lambda: audit_page(result, evidence, plan.digest), existing_vault(key_path, None) or vault)
    return result.model_copy(update={"report": file})
