"""Run the papers' tables, and set our figures beside theirs."""

import time
from collections.abc import Sequence

from ntlguard.config.recipes import load_recipe
from ntlguard.core.errors import InputError, require_range
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.launch import world_size
from ntlguard.core.limits import MAX_SEEDS, MAX_STEPS
from ntlguard.core.memory import reporting_memory
from ntlguard.core.progress import note
from ntlguard.reproduction import TABLES
from ntlguard.reproduction.assemble import assemble
from ntlguard.reproduction.estimate import Estimator
from ntlguard.reproduction.jobs import Setup
from ntlguard.reproduction.runner import Runner
from ntlguard.reproduction.schema import Table
from ntlguard.reproduction.selection import listed, rows_named, skipped_rows, tables_named
from ntlguard.reproduction.store import Store
from ntlguard.reproduction.supplies import Supplies
from ntlguard.results.reproduction import ReproducedTable, ReproduceResult, duration
from ntlguard.runtime import pick_device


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
    """Run one of the papers' tables, and set our figures beside theirs. Finished runs are not done again.

    Args:
        table: A table's name or number, or `all`. None: only list them.
        row: Run only the rows whose names contain this.
        seeds: Use the seeds from 1 to this. None: 3 for digits, and 1 for the rest.
        recipe: `fast` or `paper`.
        steps: A cap on each phase's steps.
        minutes: Start no run that is expected to end later than this.
        dry_run: Only say what would be run, and how long it would take.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        out: The folder for the results.

    Returns:
        The tables, with each of the paper's claims put to the test.

    Example:
        >>> print(ntlguard.reproduce("table-12", dry_run=True).estimated_seconds)
    """
    started = time.monotonic()
    require_range("--seeds", seeds, 1, MAX_SEEDS, "the number of seeds")
    require_range("--steps", steps, 1, MAX_STEPS, "the most steps per phase")
    require_range("--minutes", minutes, 0, MAX_STEPS, "the time to spend")
    setup = Setup(load_recipe(recipe, None, {}), steps, seeds)
    available = [listed(one, setup) for one in TABLES.values()]
    if table is None:
        return ReproduceResult(available=available)
    if world_size() > 1:
        raise InputError("reproduce: it does not run under torchrun.", "Start it once per GPU, with the same --out.")
    tables, store = tables_named(str(table)), Store(as_path(out))
    rows = rows_named(tables, row)
    store.require_ours()
    runner = Runner(setup=setup, store=store, supplies=Supplies(fetch=not dry_run), device=pick_device(device))

    def assembled(which: Sequence[Table]) -> list[ReproducedTable]:
        return [assemble(one, setup, store.read, runner.lack) for one in which]

    # Tables share runs, so those that the folder holds already are brought up to date too.
    written = [one for one in TABLES.values() if one in tables or store.file_of(one.name).exists()]
    skipped = skipped_rows([one for one in assembled(written) if TABLES[one.name] in tables], rows, runner.supplies)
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
            if runner.run(job, heading):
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
