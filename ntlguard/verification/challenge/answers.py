"""A suspect's answers to a challenge, from a CSV file as a script or a spreadsheet saved it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_ANSWERS_BYTES, MAX_ANSWERS_ROWS
from ntlguard.core.tables import Row, TableForm
from ntlguard.data.classes import canonical
from ntlguard.suspects.replies import MISSING
from ntlguard.suspects.vocabulary import Vocabulary
from ntlguard.verification.challenge.files import QUERY_NAME

_FILE = re.compile(rf"(?:^|[/\\])({QUERY_NAME})(?:\.\w{{1,5}})?$", re.IGNORECASE)
_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*(e-\d+)?|[\d.,\s]*%", re.IGNORECASE)
_HEADINGS = {"label", "answer", "prediction", "predicted", "pred", "class", "predicted label", "predicted class"}
_FORM = TableForm(
    kind="answers file",
    names_a_file=re.compile(QUERY_NAME, re.IGNORECASE),
    most_bytes=MAX_ANSWERS_BYTES,
    most_lines=MAX_ANSWERS_ROWS,
    remedy="Give one row per query, with its file's name and the suspect's label, as in the challenge's answers.csv.",
)


@dataclass(frozen=True)
class _Row:
    line: int
    name: str
    cells: dict[int, str]
    """The other cells that are not empty, by column."""

    @classmethod
    def of(cls, row: Row) -> "_Row | None":
        files = {column: found[1].lower() for column, cell in enumerate(row.cells) if (found := _FILE.search(cell))}
        others = {column: cell for column, cell in enumerate(row.cells) if cell and column not in files}
        return cls(row.line, next(iter(files.values())), others) if files else None


def read_answers(path: Path, names: Sequence[str], classes: Sequence[str]) -> dict[str, int]:
    """A number for each of `names` that the file answers, in the order of its rows."""
    # The right separator is the one that leaves a query's name in a cell of its own.
    headings, found = _FORM.read(path, lambda row: bool((parsed_row := _Row.of(row)) and parsed_row.cells))
    if not (rows := list(filter(None, map(_Row.of, found)))):
        raise InputError(f"{path}: it names no query file.", _FORM.remedy)
    known = set(names)
    if strangers := [row for row in rows if row.name not in known]:
        raise InputError(
            f"{path}: {len(strangers):,} of its {len(rows):,} rows answer another challenge, the first on line "
            f"{strangers[0].line} ({strangers[0].name}).",
            "Give --challenge the folder that these queries came from.",
        )
    vocabulary = Vocabulary(classes)
    column = _label_column(path, headings.cells, rows, vocabulary)
    answers: dict[str, tuple[int, int]] = {}
    for row in rows:
        if (number := vocabulary.number(row.cells.get(column, ""))) != MISSING:
            first, line = answers.setdefault(row.name, (number, row.line))
            if first != number:
                raise InputError(f"{path}: lines {line} and {row.line} give {row.name} different labels.", "Keep one.")
    return {name: number for name, (number, _) in answers.items()}


def _label_column(path: Path, headings: list[str], rows: list[_Row], vocabulary: Vocabulary) -> int:
    filled = sorted({column for row in rows for column in row.cells})
    if not filled:
        raise InputError(f"{path}: it holds no answers.", "Put the suspect's label beside each file's name.")
    every = {column: [vocabulary.bare(row.cells.get(column, "")) for row in rows] for column in filled}
    # A confidence may be headed 'prediction' too.
    filled = [
        row
        for row in filled
        if 2 * sum(bool(_FRACTION.fullmatch(cell[:40])) and not vocabulary.knows(cell) for cell in every[row])
        <= sum(map(bool, every[row]))
    ]
    if not filled:
        raise InputError(
            f"{path}: it holds confidences, and no labels.", "Put the suspect's label beside each file's name."
        )
    named = [column for column in filled if column < len(headings) and canonical(headings[column]) in _HEADINGS]
    columns = {column: every[column] for column in named or filled}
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
