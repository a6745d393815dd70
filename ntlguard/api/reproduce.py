"""Run the papers' tables, and set our figures beside theirs."""

import re
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from ntlguard.api.adapt import adapt
from ntlguard.api.authorize import authorize
from ntlguard.api.failures import reporting_memory
from ntlguard.api.request import Options, Request
from ntlguard.api.train import train_as
from ntlguard.core.errors import InputError, require_choice, require_range
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.launch import world_size
from ntlguard.core.limits import MAX_SEEDS, MAX_STEPS
from ntlguard.core.progress import note
from ntlguard.core.recipes import load_recipe
from ntlguard.core.reproduction import ListedTable, ReproducedTable, ReproduceResult, SkippedRow, duration
from ntlguard.core.results import AdaptResult, AuthorizeResult, TrainResult
from ntlguard.core.workspace import Workspace
from ntlguard.models.description import Description
from ntlguard.runtime import pick_device
from ntlguard.tables import TABLES
from ntlguard.tables.assemble import assemble
from ntlguard.tables.estimate import Estimator
from ntlguard.tables.jobs import Setup, in_order, jobs_of
from ntlguard.tables.runner import Order, Runner
from ntlguard.tables.schema import Row, Table
from ntlguard.tables.store import Store
from ntlguard.tables.supplies import Supplies


@reporting_memory()
def reproduce(
    table: str | int | None = None,
    *,
    row: str | None = None,
    seeds: int | None = None,
    recipe: str = "fast",
    steps: int | None = None,
    minutes: int | None = None,
    dry_run: bool = False,
    device: str = "auto",
    out: PathLike = "reproduction",
) -> ReproduceResult:
    """Run `table`, or `all`. With none, list them. Runs that have finished in `out` are not done again.

    The arguments are the flags of `ntlguard reproduce`.
    """
    started = time.monotonic()
    require_range("--seeds", seeds, 1, MAX_SEEDS, "the number of seeds")
    require_range("--steps", steps, 1, MAX_STEPS, "the most steps per phase")
    require_range("--minutes", minutes, 0, MAX_STEPS, "the time to spend")
    setup = Setup(recipe, load_recipe(recipe, None, {}), steps, seeds)
    available = [_listed(one, setup) for one in TABLES.values()]
    if table is None:
        return ReproduceResult(available=available)
    if world_size() > 1:
        raise InputError("reproduce: it does not run under torchrun. Start it once per GPU, with the same --out.")
    tables, store = _named(str(table)), Store(as_path(out))
    rows = _rows(tables, row)
    store.require_ours()
    runner = Runner(setup=setup, store=store, supplies=Supplies(fetch=not dry_run), device=pick_device(device))

    def assembled(which: Sequence[Table]) -> list[ReproducedTable]:
        return [assemble(one, setup, store.read, runner.lack) for one in which]

    # Tables share runs, so those that the folder holds already are brought up to date too.
    written = [one for one in TABLES.values() if one in tables or store.file_of(one.name).exists()]
    skipped = _skipped([one for one in assembled(written) if TABLES[one.name] in tables], rows, runner.supplies)
    estimator, jobs = Estimator(runner.device, store), runner.pending(rows)
    estimate = estimator.total(jobs)
    for it in skipped:
        note(f"Skipping {it.table}, {it.row}, for want of {it.lacks}.")
    note(f"Runs to do: {len(jobs)}. They should take about {duration(estimate)} on this machine ({runner.device}).")

    ran = 0
    for number, job in enumerate([] if dry_run else jobs, 1):
        seconds = estimator.seconds(job)
        if minutes is None or time.monotonic() - started + seconds <= 60 * minutes:
            heading = f"[{number}/{len(jobs)}] {job.name}, about {duration(seconds)}."
            if runner.run(job, partial(_perform, device=device), heading):
                ran += 1
                store.publish(assembled(written))
    if not dry_run:
        store.publish(assembled(written))
    return ReproduceResult(
        available=available,
        tables=assembled(tables),
        skipped=skipped,
        out=None if dry_run else store.folder,
        estimated_seconds=estimate,
        ran=ran,
        pending=len(runner.pending(rows)),
        diverged=runner.diverged,
        seconds=time.monotonic() - started,
    )


def _listed(table: Table, setup: Setup) -> ListedTable:
    jobs = in_order(job for row in table.rows for cell in row.cells.values() for job in jobs_of(cell, setup))
    return ListedTable(name=table.name, title=table.title, rows=len(table.rows), runs=len(jobs))


def _named(name: str) -> list[Table]:
    """`12`, `table12` and `Table 12` all mean `table-12`."""
    name = re.sub(
        r"^(nci[-_ ]?)?(?:table)?[-_ ]?(\d+)$", lambda it: f"{'nci-' * bool(it[1])}table-{it[2]}", name.lower()
    )
    require_choice("TABLE", name, [*TABLES, "all"])
    return list(TABLES.values()) if name == "all" else [TABLES[name]]


def _rows(tables: Sequence[Table], text: str | None) -> list[Row]:
    rows = [row for table in tables for row in table.rows]
    if chosen := [row for row in rows if (text or "").casefold() in row.name.casefold()]:
        return chosen
    raise InputError(f"--row: no row's name contains '{text}'. Give part of a name, such as '{rows[0].name}'.")


def _skipped(tables: Sequence[ReproducedTable], rows: Sequence[Row], supplies: Supplies) -> list[SkippedRow]:
    return [
        SkippedRow(table=table.name, row=row.name, lacks=lack, remedy=supplies.remedies[lack])
        for table in tables
        for row, planned in zip(table.rows, TABLES[table.name].rows, strict=True)
        if planned in rows
        for lack in dict.fromkeys(filter(None, (cell.lacks for cell in row.cells.values())))
    ]


def _perform(order: Order, device: str) -> TrainResult | AuthorizeResult | AdaptResult:
    run, source = order.job.run, order.sources[0]
    flags: dict[str, Any] = {"recipe": order.job.setup.recipe_name, "config": order.config, "device": device}
    flags |= {"out": order.out, "resume": Workspace(order.out).private.exists()}
    if run.task == "adapt":
        assert order.target is not None
        return adapt(order.sources, target=order.target, **flags)
    if run.task == "lock":
        return authorize(source, patch=run.patch, against=order.against, **flags)
    request = Request(
        source=source,
        target=order.target,
        source_only=run.task == "source-only",
        against=order.against,
        patch=run.patch,
        pattern="grid" if run.task == "grid" else None,
    )
    flags |= dict.fromkeys(("method", "backbone", "pretrained", "size", "steps", "seed", "init"))
    return train_as(request, Options(**flags, force=False, described=Description(), first_phase=order.first_phase))
