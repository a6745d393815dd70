"""`ntlguard audit`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

import ntlguard
from ntlguard.cli import described
from ntlguard.cli.common import Data, Device, Json, Model, ReplaceReport, Report, row, run

if TYPE_CHECKING:
    from ntlguard.results.audit import AttackResult


def audit(
    model: Model,
    key: Annotated[
        str | None, Option(metavar="FILE", help="The model's key. Default: the one in its private folder.")
    ] = None,
    data: Data = None,
    target: Annotated[
        str | None, Option(metavar="DATA", help="The domain that the thief wants. Default: the one the run recorded.")
    ] = None,
    suite: Annotated[
        str | None,
        Option(metavar="NAME", help="standard-v1 or standard-v2. Default: v2 for weights evidence, else v1."),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Every attack, but with less training and fewer images.")] = False,
    attack: Annotated[list[str] | None, Option(metavar="NAME", help="Run only this attack. May be repeated.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Cap each of the thief's trainings at N steps.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seeds the thief's images and training. Default: 0.")] = None,
    backbone: described.Backbone = None,
    weights: described.Weights = None,
    device: Device = "auto",
    report: Report = None,
    force: ReplaceReport = False,
    as_json: Json = False,
) -> None:
    """Attack a copy of your model, and see how well its protection holds.

    With --quick, --attack, --steps or --seed the suite is called custom.
    """
    run(
        lambda: ntlguard.audit(
            model,
            key=key,
            data=data,
            target=target,
            quick=quick,
            attacks=attack or (),
            steps=steps,
            seed=seed,
            device=device,
            report=report,
            force=force,
            suite=suite,
            backbone=backbone,
            weights=weights,
        ),
        describe,
        as_json=as_json,
    )


def describe(result: "ntlguard.AuditResult") -> Iterator[str]:
    yield from _by_access(result) if result.by_access else _by_outcome(result)
    yield from (row("skipped", f"{name}: {reason}") for name, reason in result.skipped.items())
    yield from (row("warning", warning) for warning in result.warnings)
    if result.report:
        yield row("report", result.report)
    yield "An attack that was not tried may still work."


def _budget(it: "AttackResult") -> str:
    return (
        f"{it.labelled_images:7,}{it.unlabelled_images + it.stamped_images:8,}{it.steps:7,}{100 * it.clean_cost:z7.1f}"
    )


def _by_access(result: "ntlguard.AuditResult") -> Iterator[str]:
    from ntlguard.report.audit import GIVES

    yield from (f"If the thief {GIVES[access]}: {it.headline}" for access, it in result.by_access.items())
    yield f"Suite {result.suite}{f' (from {result.based_on})' * (result.suite != result.based_on)}."
    yield f"Before any attack: {result.before.summary}"
    yield ""
    width = max((len(attack.name) for attack in result.attacks), default=6) + 2
    accesses = "".join(f"{name:>14}" for name in ("by file", "by scores", "by labels"))
    yield f"{'attack':<{width}}{'labels':>7}{'images':>8}{'steps':>7}{'cost':>7}{accesses}"
    for it in result.attacks:
        shown = (verdict.upper() if it.escapes(access) else verdict for access, verdict in it.verdicts or ())
        yield f"{it.name:<{width}}{_budget(it)}{''.join(f'{verdict:>14}' for verdict in shown)}"
    yield ""
    yield row("images", "those without labels")
    yield row("cost", "points of clean accuracy lost")
    yield row("CAPITALS", f"the thief gets away, at a cost of {100 * result.max_cost:.0f} points or less")


def _by_outcome(result: "ntlguard.AuditResult") -> Iterator[str]:
    marked = result.protection == "mark"
    worked = sum(not attack.survived for attack in result.attacks)
    yield result.headline
    yield f"Suite {result.suite} on the {result.protection}: {worked} of {len(result.attacks)} attacks worked."
    yield f"Before any attack: {result.before.summary}"
    yield ""
    width = max((len(attack.name) for attack in result.attacks), default=6) + 2
    last = f"{'verdict':>14}{'p':>8}" if marked else f"{'recovered':>11}{'no model':>10}"
    yield f"{'attack':<{width}}{'outcome':<8}{'labels':>7}{'images':>8}{'steps':>7}{'cost':>7}{last}"
    for it in result.attacks:
        alone = "" if it.without_model is None else f"{it.without_model:.1%}"
        last = f"{it.verdict:>14}{it.p_value:8.0e}" if marked else f"{it.recovered:11.1%}{alone:>10}"
        outcome = it.outcome if it.survived else it.outcome.upper()
        yield f"{it.name:<{width}}{outcome:<8}{_budget(it)}{last}"
    yield ""
    yield row("images", "those without labels")
    yield row("cost", "points of clean accuracy lost")
    if marked:
        yield row("ruined", f"the mark is gone, at a cost of over {100 * result.max_cost:.0f} points")
    else:
        yield row("BROKEN", f"over {result.max_recovered:.1%} recovered")
        yield row("no model", "what the same budget buys without your model")
