"""From finished runs to a table, with the paper's claims put to the test."""

import re
from collections.abc import Callable, Mapping
from statistics import mean

from ntlguard.reproduction.jobs import DIFFERENCES, Job, Setup, jobs_of
from ntlguard.reproduction.schema import Figures, Row, Table
from ntlguard.reproduction.store import Measured
from ntlguard.results.reproduction import ClaimOutcome, ReproducedCell, ReproducedRow, ReproducedTable

Read = Callable[[Job], Measured | None]
Lack = Callable[[Row, str], str | None]
"""What a row's cell in some column cannot be run without."""


def assemble(table: Table, setup: Setup, read: Read, lack: Lack) -> ReproducedTable:
    rows = [
        ReproducedRow(name=row.name, cells={column: _cell(row, column, setup, read, lack) for column in row.cells})
        for row in table.rows
    ]
    ours = {
        row.name: {column: 100 * it.ours for column, it in row.cells.items() if it.ours is not None} for row in rows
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
        claims=judge(table, ours),
    )


def _cell(row: Row, column: str, setup: Setup, read: Read, lack: Lack) -> ReproducedCell:
    cell = row.cells[column]
    runs = {job.seed: read(job) for job in jobs_of(cell, setup)}
    seeds = {seed: run.figures[cell.key] for seed, run in runs.items() if run and cell.key in run.figures}
    return ReproducedCell(
        paper=round(row.paper[column] / 100, 4) if column in row.paper else None,
        ours=mean(seeds.values()) if seeds else None,
        seeds=seeds,
        run=cell.run.name,
        lacks=None if seeds else lack(row, column),
    )


def judge(table: Table, figures: Mapping[str, Figures]) -> list[ClaimOutcome]:
    """`figures` is by row. Claims in the same words are reported as one."""
    verdicts: dict[str, dict[bool | None, list[str]]] = {}
    for claim in table.claims:
        rows = verdicts.setdefault(claim.text, {True: [], False: [], None: []})
        for name in filter(re.compile(claim.rows).search, figures):
            try:
                rows[claim.holds(figures[name])].append(name)
            except KeyError:
                rows[None].append(name)
    return [
        ClaimOutcome(claim=text, holds=rows[True], fails=rows[False], unmeasured=rows[None])
        for text, rows in verdicts.items()
    ]
