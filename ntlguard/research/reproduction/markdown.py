"""Reproduced tables as a page."""

from collections.abc import Iterator, Sequence

from ntlguard.core.results.reproduction import ReproducedCell, ReproducedTable, TrainedOn

HEADING = "# Reproduced tables"


def page(tables: Sequence[ReproducedTable]) -> str:
    data: dict[str, list[TrainedOn]] = {}
    for each_use in (use for table in tables for use in table.data):
        data.setdefault(each_use.name, []).append(each_use)
    lines = [
        HEADING,
        "",
        "`ntlguard reproduce` writes this page from the JSON files beside it. A cell is **our accuracy** in %,",
        "the mean of as many seeds as its superscript says, and then the paper's in brackets.",
        "Below it is its 95% interval, by which claims are judged. With one seed, that leaves out how training varies.",
        "",
        *(f"- {line}" for line in dict.fromkeys(line for table in tables for line in table.setting)),
    ]
    if data:
        sizes = (
            f"{name} {_span([use.train for use in uses])} / {_span([use.test for use in uses])}"
            for name, uses in data.items()
        )
        lines.append(f"- Training and held-out images: {'; '.join(sizes)}.")
    return "\n".join([*lines, *(line for table in tables for line in _section(table))]) + "\n"


def _span(counts: Sequence[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _section(table: ReproducedTable) -> Iterator[str]:
    capped = f" --steps {table.steps}" if table.steps else ""
    yield from ("", f"## {table.title}", "", f"`ntlguard reproduce {table.name} --recipe {table.recipe}{capped}`", "")
    if measured := [row for row in table.rows if row.measured]:
        columns = list(dict.fromkeys(column for row in measured for column in row.cells))
        yield _line(["", *columns])
        yield _line(["---"] * (1 + len(columns)))
        yield from (_line([row.name, *(_cell(row.cells.get(column)) for column in columns)]) for row in measured)
        yield ""
    yield from (f"- {claim.claim} {claim.summary}" for claim in table.claims if claim.measured)
    yield from (f"- {line}" for line in (*table.gaps, *table.differences))


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(cell: ReproducedCell | None) -> str:
    if cell is None:
        return ""
    ours = "-" if cell.ours is None else f"**{100 * cell.ours:.1f}**<sup>{len(cell.seeds)}</sup>"
    paper = "" if cell.paper is None else f" ({100 * cell.paper:.1f})"
    interval = "<br><sub>{:.1f} to {:.1f}</sub>".format(*(100 * end for end in cell.interval)) if cell.interval else ""
    return ours + paper + interval
