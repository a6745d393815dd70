"""`ntlguard stamp`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli.common import Images, Json, run


def stamp(
    images: Images,
    key: Annotated[str, Option(metavar="FILE", help="The authorization key.")],
    out: Annotated[str, Option(metavar="DIR", help="Where to write the PNG files. It must be outside the input.")],
    model: Annotated[
        str | None, Option(metavar="FILE", help="The locked model. Needed if it resizes and crops in its own way.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace earlier outputs. An input is never replaced.")] = False,
    as_json: Json = False,
) -> None:
    """Stamp images, so that a locked model works on them."""
    run(lambda: ntlguard.stamp(images, key=key, out=out, model=model, force=force), describe, as_json=as_json)


def describe(result: "ntlguard.StampResult") -> Iterator[str]:
    count = f"{result.images:,} stamped image{'' if result.images == 1 else 's'}"
    yield f"Wrote {count} ({result.size} x {result.size} PNG) to {result.out}."
    yield "Use them without --key. Keep them as private as the key: the stamp can be read from them."
