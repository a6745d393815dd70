"""`ntlguard keygen`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli.common import Json, run


def keygen(
    out: Annotated[str, Option(metavar="FILE", help="Where to write the key. It never overwrites a file.")],
    purpose: Annotated[
        str, Option(metavar="NAME", help="ownership (for train) or authorization (for authorize).")
    ] = "ownership",
    patch: Annotated[int, Option(metavar="V", help="The patches' strength, 1 to 255.")] = 20,
    size: Annotated[int, Option(metavar="N", help="The model's input side: 32 for digits, 64 for photographs.")] = 32,
    preview: Annotated[str | None, Option(metavar="PNG", help="Also draw how strong the patches look.")] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing preview.")] = False,
    pattern_version: Annotated[
        int | None, Option(metavar="N", help="Of an ownership key: 2 (the default), or 1 for the older tiles.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a key for train or authorize. Without one, they make their own."""
    run(
        lambda: ntlguard.keygen(
            out, purpose=purpose, patch=patch, size=size, preview=preview, force=force, pattern_version=pattern_version
        ),
        describe,
        as_json=as_json,
    )


def describe(result: "ntlguard.KeygenResult") -> Iterator[str]:
    from ntlguard.keys.key import BACK_IT_UP

    yield f"Wrote an {result.purpose} key (patch {result.patch}, {result.size} px) to {result.key}."
    yield BACK_IT_UP
    if result.preview:
        yield f"{result.preview} shows decoys of the same strength, and is safe to share."
