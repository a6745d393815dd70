"""A table is rows of cells. A cell names one figure of one run, and what the paper has there."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ntlguard.core.config.presets import Preset

GLYPHS = ("MT", "US", "SN", "MM", "SD")
USUAL_SEEDS = {"glyphs": 3, "natural": 1}
# H-NTL's first phase is the same under each of these methods, and reads none of these settings.
_SAME_VAE = ("hntl", "hntl-no-content", "hntl-no-style")
_SECOND_PHASE = (("losses", "blocked"), ("losses", "commit"), ("losses", "label"))
NO_ADVERSARY = "adaptation", "adversary", 0

Figures = Mapping[str, float]
"""One row's accuracies in %, by column."""


@dataclass(frozen=True)
class Variant:
    """Settings that some table's runs share, under one name."""

    name: str
    settings: Preset = field(compare=False)
    recipe: str | None = None
    """None: the one that the command names."""
    seeds: int | None = None
    """In place of USUAL_SEEDS."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One training command. Tables that ask for the same one share it."""

    task: str
    """A name in `PROTECTIONS`."""
    method: str
    sources: tuple[str, ...]
    size: int
    target: str | None = None
    patch: int | None = None
    changes: tuple[tuple[str, str, Any], ...] = ()
    """Section, setting and value."""
    variant: Variant | None = None
    target_labels: bool = False
    modality: str | None = None
    """What a model that segments is to see. None: the model classifies."""

    @property
    def name(self) -> str:
        changed = [f"{setting}{value:g}" for _, setting, value in self.changes if isinstance(value, int | float)]
        data = [self.target] if self.task == "adapt" and self.target else [*self.sources, self.target, self.modality]
        parts: list[str | None] = [*data, f"{self.size}px", f"{self.task}{self.patch or ''}", self.method, *changed]
        parts += [self.variant.name if self.variant else None, "labelled" * self.target_labels]
        return "_".join(filter(None, parts))

    @property
    def first_phase(self) -> "Run":
        """The plainest run that begins exactly as this one does."""
        if self.task == "adapt" and self.changes == (NO_ADVERSARY,):
            return replace(self, changes=())
        if self.method not in _SAME_VAE:
            return self
        return replace(
            self, method="hntl", changes=tuple(change for change in self.changes if change[:2] not in _SECOND_PHASE)
        )

    @property
    def kind(self) -> str:
        return "glyphs" if self.sources[0] in GLYPHS or self.sources[0].startswith("toy-") else "natural"

    @property
    def data(self) -> list[str]:
        return [*self.sources, *filter(None, [self.target])]


@dataclass(frozen=True)
class Cell:
    run: Run
    figure: str
    """A field of the run's `accuracy`, or with `on`, of its report on that domain."""
    on: str | None = None

    @property
    def key(self) -> str:
        return f"{self.figure} on {self.on}" if self.on else self.figure

    @property
    def data(self) -> list[str]:
        return [*self.run.data, *filter(None, [self.on])]


@dataclass(frozen=True)
class Row:
    name: str
    cells: Mapping[str, Cell]
    """By column."""
    paper: Figures
    """The paper gives no number for some cells."""
    needs: tuple[str, ...] = ()
    """Data without which no cell of the row means anything."""


def row(name: str, columns: Sequence[str], cells: Iterable[Cell], paper: Sequence[float | None], *needs: str) -> Row:
    known = {column: figure for column, figure in zip(columns, paper, strict=True) if figure is not None}
    return Row(name, dict(zip(columns, cells, strict=True)), known, needs)


@dataclass(frozen=True)
class Claim:
    """What the paper says of a table, as a test of one row."""

    text: str
    holds: Callable[[Figures], bool]
    """It raises KeyError where a figure that it needs is missing."""
    rows: str = ""
    """It is about the rows whose names match this regular expression."""


@dataclass(frozen=True, kw_only=True)
class Table:
    name: str
    title: str
    rows: Sequence[Row]
    claims: Sequence[Claim]
    differences: Sequence[str] = ()
    """From the paper's setting, beside those that all tables have."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row.cells))
