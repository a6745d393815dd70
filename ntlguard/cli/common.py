"""Output that the commands share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import typer

if TYPE_CHECKING:
    from ntlguard.core.results.base import Result

Shown = TypeVar("Shown", bound="Result")


class Interrupted(Exception):
    """Ctrl-C, on its way past Typer, which would drop the message."""


def run(call: Callable[[], Shown], describe: Callable[[Shown], Iterable[str]], *, as_json: bool) -> None:
    """Call the API, print its result and exit with its code."""
    import json

    from ntlguard.core.launch import rank
    from ntlguard.core.progress import console, printable
    from ntlguard.models.runtime import tune_process

    tune_process()
    try:
        result = call()
    except KeyboardInterrupt as interrupt:
        raise Interrupted(str(interrupt)) from None
    if rank() > 0:  # Rank 0 speaks for all, and torchrun would kill it if another rank ended with an error first.
        return
    if as_json:
        print(json.dumps(result.model_dump(mode="json")))
    else:
        console().print("\n".join(printable(line) for line in describe(result)))
    raise typer.Exit(result.exit_code)


def row(label: str, text: object) -> str:
    return f"  {label:<12}{text}"


def table(headings: Sequence[str], rows: Sequence[tuple[str, Sequence[float]]]) -> Iterator[str]:
    """Named rows of percentages. The name comes last, since it may be a long path."""
    yield "".join(f"{heading:>11}" for heading in headings)
    for name, shares in rows:
        yield "".join(f"{share:11.2%}" for share in shares) + f"   {name}"
