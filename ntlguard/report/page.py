"""What a page is made of, and its HTML. All text is escaped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Literal

import jinja2

from ntlguard.core.progress import printable

Tone = Literal["good", "bad", "unsure"]


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str | Badge]]
    numbers: Sequence[int] = ()
    """The columns that are set flush right."""


@dataclass(frozen=True)
class Figure:
    uri: str
    caption: str


@dataclass(frozen=True, kw_only=True)
class Section:
    heading: str
    text: Sequence[str] = ()
    figure: Figure | None = None
    table: Table | None = None
    points: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    verdict: str
    tone: Tone
    lead: Sequence[str]
    sections: Sequence[Section]
    facts: Mapping[str, object]
    """Those that are None are left out."""


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ntlguard.report", "."),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("page.html")


def render(page: Page) -> bytes:
    from ntlguard import __version__

    return _template().render(page=page, version=__version__, date=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC").encode()
