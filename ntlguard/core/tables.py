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
    """A kind of table."""

    kind: str
    names_a_file: re.Pattern[str] = re.compile(".")
    """Where each row is about a file: found in a cell that names one."""
    most_bytes: int
    most_lines: int
    remedy: str
    exact: bool = False
    """Whether a misread letter would do lasting harm."""

    def read(self, path: Path, fit: Callable[[Row], int]) -> tuple[Row, list[Row]]:
        """The headings, and the rows that name a file. The right separator is the one under which rows `fit` best."""
        text = self._text(path)
        lines = (line[:4096] for line in io.StringIO(text, newline=None) if self.names_a_file.search(line))
        sample = list(islice(lines, _SAMPLED_LINES))
        delimiter = max(
            _DELIMITERS,
            key=lambda candidate: sum(fit(row) for line in sample for row in self._rows(path, line, candidate)),
        )
        headings, rows = Row(0, []), list[Row]()
        for row in self._rows(path, text, delimiter):
            if any(map(self.names_a_file.search, row.cells)):
                rows.append(row)
            elif not rows and any(row.cells):  # The last of the titles above the rows.
                headings = row
        return headings, rows

    def read_below(self, path: Path, heading: str) -> tuple[Row, list[Row]]:
        """The first row that has this heading, and all below it that are not empty. The headings show the separator."""
        text = self._text(path)
        for line, content in enumerate(islice(io.StringIO(text, newline=None), _SAMPLED_LINES), 1):
            # A space separates nothing here, or a title that holds the word would pass for the headings.
            readings = (
                (separator, next(self._rows(path, content, separator)).cells)
                for separator in _DELIMITERS.replace(" ", "")
            )
            if fitting := [
                (len(cells), separator) for separator, cells in readings if heading in map(str.casefold, cells)
            ]:
                count, delimiter = max(fitting)
                found = self._rows(path, text, delimiter if count > 1 else _DELIMITERS[-1])
                headings, *rows = (row for row in found if row.line >= line and any(row.cells))
                return headings, rows
        return Row(0, []), []

    def _text(self, path: Path) -> str:
        content = read_start(path, self.most_bytes + 1, self.kind)
        if len(content) > self.most_bytes or max(map(content.count, (b"\n", b"\r"))) > self.most_lines:
            raise InputError(f"{path}: over {self.most_bytes >> 20} MiB or {self.most_lines:,} lines.", self.remedy)
        if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{path}: this is a workbook or an archive.", "Save the sheet as CSV.")
        return as_text(content, path, exact=self.exact)

    def _rows(self, path: Path, text: str, delimiter: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if len(cells) > MAX_ANSWERS_COLUMNS:
                    raise csv.Error(f"over {MAX_ANSWERS_COLUMNS:,} columns")
                yield Row(reader.line_num, [cell.strip().rstrip("\0") for cell in cells])
        except csv.Error as error:
            raise InputError(f"{path}: line {reader.line_num} cannot be read ({error}).", self.remedy) from None
