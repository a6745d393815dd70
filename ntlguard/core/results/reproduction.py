"""What `reproduce` returns and writes. Accuracies are fractions."""

from pathlib import Path
from typing import Literal

from ntlguard.core.results.base import Record, Result


def duration(seconds: float) -> str:
    for unit, length in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


class TrainedOn(Record):
    name: str
    train: int
    test: int


class ReproducedCell(Record):
    paper: float | None
    ours: float | None
    """The mean of `seeds`."""
    seeds: dict[int, float]
    run: str
    lacks: str | None
    """The data or the weights for want of which it was skipped."""
    interval: tuple[float, float] | None = None
    """Of 95%, for the draw of the held-out images and, with several seeds, for training too."""


class ReproducedRow(Record):
    name: str
    cells: dict[str, ReproducedCell]
    """By column."""

    @property
    def measured(self) -> bool:
        return any(cell.ours is not None for cell in self.cells.values())


class ClaimOutcome(Record):
    """Each list names rows."""

    claim: str
    holds: list[str]
    fails: list[str]
    unmeasured: list[str]
    too_close: list[str] = []
    """Chance could put these on either side."""

    @property
    def measured(self) -> bool:
        return bool(self.holds or self.fails or self.too_close)

    @property
    def summary(self) -> str:
        parts = (
            ("Holds for", self.holds),
            ("DOES NOT HOLD for", self.fails),
            ("Too close to call for", self.too_close),
        )
        return " ".join(f"{words} {'; '.join(rows)}." for words, rows in parts if rows) or "Not measured."


class ReproducedTable(Record):
    format_version: Literal[1] = 1
    name: str
    title: str
    recipe: str
    steps: int | None
    setting: list[str]
    """How every table's setting differs from the paper's."""
    differences: list[str]
    """How this one's does besides."""
    data: list[TrainedOn]
    """A data set stands once for each way in which the runs split it."""
    rows: list[ReproducedRow]
    claims: list[ClaimOutcome]

    @property
    def gaps(self) -> list[str]:
        """A sentence for each reason that cells are empty, naming the rows."""
        reasons: dict[str | None, list[str]] = {}
        for row in self.rows:
            for lack in dict.fromkeys(cell.lacks for cell in row.cells.values() if cell.ours is None):
                whole = all(cell.ours is None and cell.lacks == lack for cell in row.cells.values())
                reasons.setdefault(lack, []).append(row.name if whole else f"{row.name} (in part)")
        return [
            f"{f'Skipped for want of {lack}' if lack else 'Not run'}: {'; '.join(rows)}."
            for lack, rows in reasons.items()
        ]


class ListedTable(Record):
    name: str
    title: str
    rows: int
    runs: int
    """With all data at hand, over all seeds."""


class SkippedRow(Record):
    table: str
    row: str
    lacks: str
    remedy: str


class ReproduceResult(Result):
    available: list[ListedTable]
    tables: list[ReproducedTable] = []
    skipped: list[SkippedRow] = []
    out: Path | None = None
    """None where nothing was written."""
    estimated_seconds: float = 0
    """For the runs that were still to do at the start."""
    ran: int = 0
    pending: int = 0
    diverged: list[str] = []
    seconds: float = 0
