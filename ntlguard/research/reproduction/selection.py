"""Which tables and rows a command names, and which of them cannot be run."""

import re
from collections.abc import Sequence

from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.results.reproduction import ListedTable, ReproducedTable, SkippedRow
from ntlguard.research.reproduction import TABLES
from ntlguard.research.reproduction.jobs import Setup, in_order, jobs_of
from ntlguard.research.reproduction.schema import Row, Table
from ntlguard.research.reproduction.supplies import Supplies


def listed(table: Table, setup: Setup) -> ListedTable:
    jobs = in_order(job for row in table.rows for cell in row.cells.values() for job in jobs_of(cell, setup))
    return ListedTable(name=table.name, title=table.title, rows=len(table.rows), runs=len(jobs))


def tables_named(name: str) -> list[Table]:
    """`12`, `table12` and `Table 12` all mean `table-12`."""
    name = re.sub(
        r"^(nci[-_ ]?)?(?:table)?[-_ ]?(\d+)$", lambda match: f"{'nci-' * bool(match[1])}table-{match[2]}", name.lower()
    )
    require_choice("TABLE", name, [*TABLES, "all"])
    return list(TABLES.values()) if name == "all" else [TABLES[name]]


def rows_named(tables: Sequence[Table], text: str | None) -> list[Row]:
    rows = [row for table in tables for row in table.rows]
    if chosen := [row for row in rows if (text or "").casefold() in row.name.casefold()]:
        return chosen
    raise InputError(f"--row: no row's name contains '{text}'.", f"Give part of a name, such as '{rows[0].name}'.")


def skipped_rows(tables: Sequence[ReproducedTable], rows: Sequence[Row], supplies: Supplies) -> list[SkippedRow]:
    return [
        SkippedRow(table=table.name, row=row.name, lacks=lack, remedy=supplies.remedies[lack])
        for table in tables
        for row, planned in zip(table.rows, TABLES[table.name].rows, strict=True)
        if planned in rows
        for lack in dict.fromkeys(filter(None, (cell.lacks for cell in row.cells.values())))
    ]
