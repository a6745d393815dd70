"""Notes and progress bars. They go to stderr, so stdout holds only the result."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ntlguard.core.launch import rank

_SECONDS_BETWEEN_LINES = 15
_quiet = ContextVar("quiet", default=rank() > 0)


def printable(text: object) -> str:
    """Escape control characters, so that a file or class name cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def quiet() -> Iterator[None]:
    """Print no notes and no progress inside this block.

    Example:
        >>> with ntlguard.quiet():
        ...     found = ntlguard.verify("model.safetensors")
    """
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def muted(library: str) -> Iterator[None]:
    """Without that library's log, short of its errors."""
    log = logging.getLogger(library)
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def note(text: str) -> None:
    if not _quiet.get():
        console(stderr=True).print(printable(text))


@contextmanager
def progress(
    label: str, total: int | None, *, brief: bool = False, shown: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yield `advance(amount)`. A terminal gets a bar; a log gets a line now and then.

    `brief` is for work that is usually over at once: its end leaves no trace.
    """
    screen = console(stderr=True)
    if _quiet.get() or not screen.is_terminal or not shown:
        yield _line_reporter(label, total if shown else None, brief)
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=screen, transient=brief) as bar:
        task = bar.add_task(printable(label).ljust(14), total=total)
        yield lambda amount: bar.advance(task, amount)


def _line_reporter(label: str, total: int | None, brief: bool) -> Callable[[int], None]:
    start = shown = time.monotonic()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, shown
        done += amount
        now = time.monotonic()
        if total and done and ((done >= total and not brief) or now - shown >= _SECONDS_BETWEEN_LINES):
            shown = now
            left = (now - start) * (total - done) / done
            state = f"done in {now - start:.0f} s" if done >= total else f"{done / total:.0%}, {left:.0f} s left"
            note(f"{label}: {state}")

    return advance
