"""Run the papers' tables, and set our figures beside theirs."""

import time
from collections.abc import Sequence

from ntlguard.api._command import takes
from ntlguard.api.flags.training import ReproduceFlags
from ntlguard.core.config.recipes import load_recipe
from ntlguard.core.errors import InputError, require_range
from ntlguard.core.files import as_path
from ntlguard.core.launch import world_size
from ntlguard.core.limits import MAX_SEEDS, MAX_STEPS
from ntlguard.core.progress import note
from ntlguard.core.results.reproduction import ReproducedTable, ReproduceResult, duration
from ntlguard.models.runtime import pick_device
from ntlguard.research.reproduction import TABLES
from ntlguard.research.reproduction.assemble import assemble
from ntlguard.research.reproduction.estimate import Estimator
from ntlguard.research.reproduction.jobs import Setup
from ntlguard.research.reproduction.runner import Runner
from ntlguard.research.reproduction.schema import Table
from ntlguard.research.reproduction.selection import listed, rows_named, skipped_rows, tables_named
from ntlguard.research.reproduction.store import Store
from ntlguard.research.reproduction.supplies import Supplies


@takes(ReproduceFlags)
def reproduce(flags: ReproduceFlags) -> ReproduceResult:
    """Run one of the papers' tables, and set our figures beside theirs. Finished runs are not done again.

    Returns:
        The tables, with each of the paper's claims put to the test.

    Example:
        >>> print(ntlguard.reproduce("table-12", dry_run=True).estimated_seconds)
    """
    started = time.monotonic()
    require_range("--seeds", flags.seeds, 1, MAX_SEEDS, "the number of seeds")
    require_range("--steps", flags.steps, 1, MAX_STEPS, "the most steps per phase")
    require_range("--minutes", flags.minutes, 0, MAX_STEPS, "the time to spend")
    setup = Setup(load_recipe(flags.recipe, None, {}), flags.steps, flags.seeds)
    available = [listed(one, setup) for one in TABLES.values()]
    if flags.table is None:
        return ReproduceResult(available=available)
    if world_size() > 1:
        raise InputError("reproduce: it does not run under torchrun.", "Start it once per GPU, with the same --out.")
    tables, store = tables_named(str(flags.table)), Store(as_path(flags.out))
    rows = rows_named(tables, flags.row)
    store.require_ours()
    runner = Runner(
        setup=setup, store=store, supplies=Supplies(fetch=not flags.dry_run), device=pick_device(flags.device)
    )

    def assembled(which: Sequence[Table]) -> list[ReproducedTable]:
        return [assemble(one, setup, store.read, runner.lack) for one in which]

    # Tables share runs, so those that the folder holds already are brought up to date too.
    written = [one for one in TABLES.values() if one in tables or store.file_of(one.name).exists()]
    skipped = skipped_rows([one for one in assembled(written) if TABLES[one.name] in tables], rows, runner.supplies)
    estimator, jobs = Estimator(runner.device, store), runner.pending(rows)
    estimate = estimator.total(jobs)
    for skip in skipped:
        note(f"Skipping {skip.table}, {skip.row}, for want of {skip.lacks}.")
    note(f"Runs to do: {len(jobs)}. They should take about {duration(estimate)} on this machine ({runner.device}).")

    ran = 0
    for number, job in enumerate([] if flags.dry_run else jobs, 1):
        seconds = estimator.seconds(job)
        if flags.minutes is None or time.monotonic() - started + seconds <= 60 * flags.minutes:
            heading = f"[{number}/{len(jobs)}] {job.name}, about {duration(seconds)}."
            if runner.run(job, heading):
                ran += 1
                store.publish(assembled(written))
    if not flags.dry_run:
        store.publish(assembled(written))
    return ReproduceResult(
        available=available,
        tables=assembled(tables),
        skipped=skipped,
        out=None if flags.dry_run else store.folder,
        estimated_seconds=estimate,
        ran=ran,
        pending=len(runner.pending(rows)),
        diverged=runner.diverged,
        seconds=time.monotonic() - started,
    )
