"""`ntlguard reproduce`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import ntlguard

if TYPE_CHECKING:
    from ntlguard.core.results.reproduction import ReproducedTable


def describe(result: "ntlguard.ReproduceResult") -> Iterator[str]:
    from ntlguard.core.results.reproduction import duration

    if not result.tables:
        yield f"{'Table':<16}Rows  Runs"
        yield from (f"{listed.name:<16}{listed.rows:4}{listed.runs:6}   {listed.title}" for listed in result.available)
        yield ""
        yield "To see how long one takes here: ntlguard reproduce TABLE --dry-run"
        return
    for table in result.tables:
        yield from _table(table)
        yield ""
    yield from dict.fromkeys(skip.remedy for skip in result.skipped)
    yield from (f"Diverged: {name}" for name in result.diverged)
    if result.out is None:
        yield f"Runs to do: {result.pending}, in about {duration(result.estimated_seconds)}. Nothing was written."
    else:
        left = f" Left to do: {result.pending}; run the command again to go on." if result.pending else ""
        yield f"Runs done: {result.ran}, in {duration(result.seconds)}. See {result.out / 'tables.md'}.{left}"


def _table(table: "ReproducedTable") -> Iterator[str]:
    yield table.title + (f" (cut to {table.steps} steps, so not comparable)" if table.steps else "")
    for row in (row for row in table.rows if row.measured):
        yield f"  {row.name:<42}   ours    95% interval   paper  seeds"
        for column, cell in row.cells.items():
            ours, paper = ("-" if share is None else f"{share:.1%}" for share in (cell.ours, cell.paper))
            interval = " to ".join(f"{100 * end:.1f}" for end in cell.interval or ())
            yield f"    {column:<40}{ours:>7}{interval:>16}{paper:>8}{len(cell.seeds):7}"
    yield from (f"  {claim.claim} {claim.summary}" for claim in table.claims if claim.measured)
    yield from (f"  {gap}" for gap in table.gaps)
