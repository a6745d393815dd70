"""A CSV file as a script or a spreadsheet saved it: with any separator, and with titles, totals and empty rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.files import as_text, read_start
from ntlguard.core.limits import MAX_ANSWERS_COLUMNS

# The last stands for none at all.
_DELIMITERS = ",;\t| \x1f"
_SAMPLED_LINES = 50


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True, kw_only=True)
class TableForm:
    """A kind of table in which each row is about one file."""

    kind: str
    names_a_file: re.Pattern[str]
    """Found in a cell that does."""
    most_bytes: int
    most_lines: int
    remedy: str

    def read(self, path: Path, fit: Callable[[Row], int]) -> tuple[Row, list[Row]]:
        """The headings, and the rows that name a file. The right separator is the one under which rows `fit` best."""
        content = read_start(path, self.most_bytes + 1, self.kind)
        if len(content) > self.most_bytes or max(map(content.count, (b"\n", b"\r"))) > self.most_lines:
            raise InputError(f"{path}: over {self.most_bytes >> 20} MiB or {self.most_lines:,} lines.", self.remedy)
        if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{path}: this is a workbook or an archive.", "Save the sheet as CSV.")
        text = as_text(content)
        lines = (line[:4096] for line in io.StringIO(text, newline=None) if self.names_a_file.search(line))
        sample = list(islice(lines, _SAMPLED_LINES))
        delimiter = max(
            _DELIMITERS, key=lambda it: sum(fit(row) for line in sample for row in self._rows(path, line, it))
        )
        headings, rows = Row(0, []), list[Row]()
        for row in self._rows(path, text, delimiter):
            if any(map(self.names_a_file.search, row.cells)):
                rows.append(row)
            elif not rows and any(row.cells):  # The last of the titles above the rows.
                headings = row
        return headings, rows

    def _rows(self, path: Path, text: str, delimiter: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if len(cells) > MAX_ANSWERS_COLUMNS:
                    raise csv.Error(f"over {MAX_ANSWERS_COLUMNS:,} columns")
                yield Row(reader.line_num, [cell.strip().rstrip("\0") for cell in cells])
        except csv.Error as error:
            raise InputError(f"{path}: line {reader.line_num} cannot be read ({error}).", self.remedy) from None
