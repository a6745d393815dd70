"""A CSV file of paths and labels, or a plain list of paths."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_FOLDER_IMAGES, MAX_TABLE_BYTES
from ntlguard.core.progress import note
from ntlguard.core.tables import Row, TableForm
from ntlguard.data.classes import canonical, listing, whole_number
from ntlguard.data.dataset import NO_CLASSES
from ntlguard.data.images import SUFFIXES
from ntlguard.data.layout import ROLES, Layout, Role, layout_of_rows, role_in

LABEL_HEADINGS = ("label", "labels", "class", "class name", "label name", "category", "target", "class id", "y")
_SPLIT_HEADINGS = ("split", "set", "subset", "data set", "dataset", "partition", "phase")
_SUFFIX = rf"\.(?:{'|'.join(suffix[1:] for suffix in SUFFIXES)})"
_IMAGE = re.compile(rf".{_SUFFIX}$", re.IGNORECASE)
_NO_LABEL = ("", "-1", "#n/a", "n/a", "nan", "null", "?")
_SAMPLED_ROWS = 200
_FORM = TableForm(
    kind="table of images",
    names_a_file=re.compile(rf"{_SUFFIX}\b", re.IGNORECASE),
    most_bytes=MAX_TABLE_BYTES,
    most_lines=2 * MAX_FOLDER_IMAGES,
    remedy="Give a row for each image, with its path and, if you have it, its label: photos/1.jpg,cat.",
)


def read_table(path: Path, origin: str) -> Layout:
    """`origin` is the flag and the name to blame."""
    find = _Finder(path)

    def fit(row: Row) -> int:
        named = [cell for cell in row.cells if _IMAGE.search(cell)]
        return bool(named) + 2 * any(find.anywhere(cell) for cell in named)

    headings, rows = _FORM.read(path, fit)
    sample = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    columns = Counter(column for row in sample for column, cell in enumerate(row.cells) if _IMAGE.search(cell))
    if not columns:
        raise InputError(f"{origin}: it names no image file, such as photos/1.jpg.", _FORM.remedy)
    paths = max(columns, key=lambda column: (sum(find.anywhere(row[column]) for row in sample), columns[column]))
    rows = [row for row in rows if _IMAGE.search(row[paths])]  # A title may mention a file too.
    files = find.all([row[paths] for row in rows])
    if lost := [row for row, file in zip(rows, files, strict=True) if file is None]:
        raise InputError(
            f"{origin}: {len(lost):,} of its {len(rows):,} files are missing, the first on line {lost[0].line}: "
            f"{listing([row[paths] for row in lost], 3, longest=200)}.",
            f"Correct or remove those rows. A path that is not absolute starts from {path.parent}.",
        )
    names = [canonical(heading) for heading in headings.cells]
    others = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell} - set(columns))
    split = next((column for column in others if _is_split(rows, column, names[column : column + 1], origin)), None)
    roles = [(role_in(path.stem) if split is None else role_in(row[split])) or "train" for row in rows]
    labels = _labels(
        rows, _label_column(rows, [column for column in others if column != split], names, origin), roles, origin
    )
    numbers = {label: whole_number(label) for label in set(labels)}
    order = sorted(numbers, key=int) if None not in numbers.values() else []
    return layout_of_rows(zip(roles, labels, map(str, files), strict=True), str(path), origin, order)


class _Finder:
    """A table from Windows has backslashes, and may spell a path in another case."""

    def __init__(self, table: Path) -> None:
        self._bases = table.parent, table.with_suffix(""), table.parent / "images", Path.cwd()
        self._listing = cache(_by_spelling)

    def anywhere(self, cell: str) -> bool:
        return any(self._under(base, cell) for base in self._bases)

    def all(self, cells: Sequence[str]) -> list[str | None]:
        sample = cells[:: len(cells) // _SAMPLED_ROWS + 1]
        base = max(self._bases, key=lambda base: sum(self._under(base, cell) is not None for cell in sample))
        return [self._under(base, cell) for cell in cells]

    def _under(self, base: Path, cell: str) -> str | None:
        path = Path(os.path.expanduser(cell.replace("\\", "/")))
        for part in path.parts if not os.path.isfile(base / path) else [str(path)]:
            base /= part if os.path.exists(base / part) else self._listing(base).get(_spelling(part), part)
        return str(base) if os.path.isfile(base) else None


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _by_spelling(folder: Path) -> dict[str, str]:
    return (
        {_spelling(name): name for name in os.listdir(folder)} if os.access(folder, os.R_OK) and folder.is_dir() else {}
    )


def _is_split(rows: Sequence[Row], column: int, heading: Sequence[str], origin: str) -> bool:
    words = {row[column]: canonical(row[column]) for row in rows}
    if not set(heading) & set(_SPLIT_HEADINGS):
        return set(words.values()) <= ROLES.keys() and not set(heading) & set(LABEL_HEADINGS)
    odd = [cell for cell in words if role_in(cell) is None]
    # To pass over such a column would be to train on images that were meant to be held out.
    if odd and (len(odd) < len(words) or "split" in heading):
        line = next(row.line for row in rows if row[column] == odd[0])
        raise InputError(f"{origin}: line {line} has the split '{odd[0][:40]}'.", "Write train, val or test.")
    return not odd


def _label_column(rows: Sequence[Row], columns: Sequence[int], headings: Sequence[str], origin: str) -> int | None:
    by_heading = {headings[column]: column for column in reversed(columns) if column < len(headings)}
    if named := [by_heading[name] for name in LABEL_HEADINGS if name in by_heading]:
        return named[0]
    # Row numbers, sizes and dates are no labels.
    likely = [column for column in columns if not _counts_rows(row[column] for row in rows)]
    if len(likely) > 1:
        shown = [
            headings[column] if column < len(headings) and headings[column] else f"column {column + 1}"
            for column in likely
        ]
        raise InputError(
            f"{origin}: it is not clear which column holds the labels ({listing(shown)}).",
            "Head that one 'label'. If there are none, keep only the paths.",
        )
    return likely[0] if likely else None


def _counts_rows(cells: Iterable[str]) -> bool:
    given = list(cells)
    return len(set(given)) == len(given) > 1 and not any(re.search(r"[^\W\d]", cell) for cell in given)


def _labels(rows: Sequence[Row], column: int | None, roles: Sequence[Role], origin: str) -> list[str]:
    cells = ["" if column is None or row[column].casefold() in _NO_LABEL else row[column] for row in rows]
    for role in set(roles):
        own = [(row.line, cell) for row, cell, its in zip(rows, cells, roles, strict=True) if its == role]
        if 0 < len(blank := [line for line, cell in own if not cell]) < len(own):
            note(
                f"Warning: {origin} has no label on {len(blank):,} of its lines, the first {blank[0]}, so none is used."
            )
            return [NO_CLASSES[0]] * len(rows)
    spellings: dict[str, str] = {}
    for cell, _ in Counter(cells).most_common():
        spellings.setdefault(_word(cell), cell if whole_number(cell) is None else _word(cell))
    names = {cell: spellings[_word(cell)] or NO_CLASSES[0] for cell in set(cells)}
    return [names[cell] for cell in cells]


def _word(cell: str) -> str:
    """Equal for `Cat` and `cat`, and for 3 and 3.0. Single letters keep their case."""
    number = whole_number(cell)
    return str(number) if number is not None else cell if len(cell) == 1 else _spelling(cell)
