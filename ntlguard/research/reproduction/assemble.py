"""From finished runs to a table, with the paper's claims put to the test."""

import re
from collections.abc import Callable, Mapping
from statistics import mean

from ntlguard.core.results.reproduction import ClaimOutcome, ReproducedCell, ReproducedRow, ReproducedTable
from ntlguard.research.reproduction.jobs import DIFFERENCES, Job, Setup, jobs_of
from ntlguard.research.reproduction.schema import Figures, Row, Table
from ntlguard.research.reproduction.store import Measured
from ntlguard.research.reproduction.uncertainty import Interval, interval, verdict

Read = Callable[[Job], Measured | None]
Lack = Callable[[Row, str], str | None]
"""What a row's cell in some column cannot be run without."""


def assemble(table: Table, setup: Setup, read: Read, lack: Lack) -> ReproducedTable:
    rows = [
        ReproducedRow(name=row.name, cells={column: _cell(row, column, setup, read, lack) for column in row.cells})
        for row in table.rows
    ]
    ours = {
        row.name: {column: 100 * cell.ours for column, cell in row.cells.items() if cell.ours is not None}
        for row in rows
    }
    intervals = {
        row.name: {
            column: (100 * cell.interval[0], 100 * cell.interval[1])
            for column, cell in row.cells.items()
            if cell.interval
        }
        for row in rows
    }
    runs = (read(job) for row in table.rows for cell in row.cells.values() for job in jobs_of(cell, setup))
    return ReproducedTable(
        name=table.name,
        title=table.title,
        recipe=setup.recipe.name,
        steps=setup.steps,
        setting=[*DIFFERENCES["any"], *DIFFERENCES[setup.recipe.name]],
        differences=list(table.differences),
        data=list(dict.fromkeys(data for run in runs if run for data in run.data)),
        rows=rows,
        claims=judge(table, ours, intervals),
    )


def _cell(row: Row, column: str, setup: Setup, read: Read, lack: Lack) -> ReproducedCell:
    cell = row.cells[column]
    runs = {job.seed: read(job) for job in jobs_of(cell, setup)}
    done = {seed: run for seed, run in runs.items() if run and cell.key in run.figures}
    seeds = {seed: run.figures[cell.key] for seed, run in done.items()}
    return ReproducedCell(
        paper=round(row.paper[column] / 100, 4) if column in row.paper else None,
        ours=mean(seeds.values()) if seeds else None,
        seeds=seeds,
        run=cell.run.name,
        lacks=None if seeds else lack(row, column),
        interval=interval(list(seeds.values()), min(measured.images_behind(cell) for measured in done.values()))
        if seeds
        else None,
    )


def judge(
    table: Table, figures: Mapping[str, Figures], intervals: Mapping[str, Mapping[str, Interval]] | None = None
) -> list[ClaimOutcome]:
    """Both are by row. A figure without an interval counts as exact. Claims in the same words are reported as one."""
    outcomes: dict[str, ClaimOutcome] = {}
    for claim in table.claims:
        rows = outcomes.setdefault(claim.text, ClaimOutcome(claim=claim.text, holds=[], fails=[], unmeasured=[]))
        for name in filter(re.compile(claim.rows).search, figures):
            try:
                found = verdict(claim.holds, figures[name], (intervals or {}).get(name, {}))
            except KeyError:
                rows.unmeasured.append(name)
            else:
                {True: rows.holds, False: rows.fails, None: rows.too_close}[found].append(name)
    return list(outcomes.values())
