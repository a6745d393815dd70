"""A suspect's answers to a challenge, from a CSV file as a script or a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.files import as_text, read_start
from ntlguard.core.limits import MAX_ANSWERS_BYTES, MAX_ANSWERS_COLUMNS, MAX_ANSWERS_ROWS
from ntlguard.data.classes import canonical
from ntlguard.ownership.challenge.files import QUERY_NAME
from ntlguard.ownership.replies import MISSING
from ntlguard.ownership.suspects.vocabulary import Vocabulary

_DELIMITERS = ",;\t| "
_FILE = re.compile(rf"(?:^|[/\\])({QUERY_NAME})(?:\.\w{{1,5}})?$", re.IGNORECASE)
_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*(e-\d+)?|.*%", re.IGNORECASE)
_HEADINGS = {"label", "answer", "prediction", "predicted", "pred", "class", "predicted label", "predicted class"}
_LAYOUT = "Give one row per query, with its file's name and the suspect's label, as in the challenge's answers.csv."


@dataclass(frozen=True)
class _Row:
    line: int
    name: str
    cells: dict[int, str]
    """The other cells that are not empty, by column."""


def read_answers(path: Path, names: Sequence[str], classes: Sequence[str]) -> dict[str, int]:
    """A number for each of `names` that the file answers, in the order of its rows."""
    headings, rows = _table(path)
    known = set(names)
    if strangers := [row for row in rows if row.name not in known]:
        raise InputError(
            f"{path}: {len(strangers):,} of its {len(rows):,} rows answer another challenge, the first on line "
            f"{strangers[0].line} ({strangers[0].name}).",
            "Give --challenge the folder that these queries came from.",
        )
    column, vocabulary = _label_column(path, headings, rows), Vocabulary(classes)
    answers: dict[str, tuple[int, int]] = {}
    for row in rows:
        if (number := vocabulary.number(row.cells.get(column, ""))) != MISSING:
            first, line = answers.setdefault(row.name, (number, row.line))
            if first != number:
                raise InputError(f"{path}: lines {line} and {row.line} give {row.name} different labels.", "Keep one.")
    return {name: number for name, (number, _) in answers.items()}


def _table(path: Path) -> tuple[list[str], list[_Row]]:
    content = read_start(path, MAX_ANSWERS_BYTES + 1, "answers file")
    if len(content) > MAX_ANSWERS_BYTES or max(map(content.count, (b"\n", b"\r"))) > MAX_ANSWERS_ROWS:
        raise InputError(f"{path}: over {MAX_ANSWERS_BYTES >> 20} MiB or {MAX_ANSWERS_ROWS:,} lines.", _LAYOUT)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: this is a workbook or an archive.", "Save the sheet as CSV.")
    text = as_text(content)
    # The right delimiter is the one that leaves a query's name in a cell of its own.
    sample = [line for line in text.splitlines() if re.search(QUERY_NAME, line, re.IGNORECASE)][:50]
    if not sample:
        raise InputError(f"{path}: it names no query file.", _LAYOUT)
    start = "\n".join(line[:4096] for line in sample)
    delimiter = max(_DELIMITERS, key=lambda mark: sum(bool(row.cells) for row in _parse(path, start, mark)[1]))
    return _parse(path, text, delimiter)


def _parse(path: Path, text: str, delimiter: str) -> tuple[list[str], list[_Row]]:
    """Rows that name no query are titles, totals or blank. The last one above the answers holds the headings."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    headings, rows = [], []
    try:
        for raw in reader:
            if len(raw) > MAX_ANSWERS_COLUMNS:
                raise csv.Error(f"over {MAX_ANSWERS_COLUMNS:,} columns")
            cells = [cell.strip() for cell in raw]
            files = {column: found[1].lower() for column, cell in enumerate(cells) if (found := _FILE.search(cell))}
            if files:
                others = {column: cell for column, cell in enumerate(cells) if cell and column not in files}
                rows.append(_Row(reader.line_num, next(iter(files.values())), others))
            elif not rows and any(cells):
                headings = cells
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num} cannot be read ({error}).", _LAYOUT) from None
    return headings, rows


def _label_column(path: Path, headings: list[str], rows: list[_Row]) -> int:
    filled = sorted({column for row in rows for column in row.cells})
    if not filled:
        raise InputError(f"{path}: it holds no answers.", "Put the suspect's label beside each file's name.")
    named = [column for column in filled if column < len(headings) and canonical(headings[column]) in _HEADINGS]
    columns = {column: [row.cells.get(column, "") for row in rows] for column in named or filled}
    # Row numbers, times and confidences are no labels.
    likely = {
        column: cells
        for column, cells in columns.items()
        if len(set(cells)) <= max(20, len(rows) // 4) and not any(_FRACTION.fullmatch(cell[:40]) for cell in cells)
    }
    if len(named) == 1:
        return named[0]
    # A class's name beside its number says the same thing twice.
    if likely and {len(set(cells)) for cells in likely.values()} == {len(set(zip(*likely.values(), strict=True)))}:
        return next(iter(likely))
    raise InputError(
        f"{path}: it is not clear which column holds the labels.", "Head that one 'label', and remove the others."
    )
