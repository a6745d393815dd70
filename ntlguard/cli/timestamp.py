"""`ntlguard timestamp`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

import ntlguard
from ntlguard.cli.common import Json, TsaRoot, row, run


def timestamp(
    claim: Annotated[str, Argument(metavar="CLAIM", help="The .claim.json file beside your marked model.")],
    tsa: Annotated[str, Option(metavar="URL", help="An RFC 3161 timestamp authority. It sees only a hash.")],
    tsa_root: TsaRoot = None,
    as_json: Json = False,
) -> None:
    """Have an authority date your claim."""
    run(lambda: ntlguard.timestamp(claim, tsa=tsa, tsa_root=tsa_root), describe, as_json=as_json)


def describe(result: "ntlguard.TimestampResult") -> Iterator[str]:
    yield f"Dated {result.claim}."
    yield row("time", result.timestamp)
    yield row("authority", result.authority)
    yield row("token", f"{result.token}  (keep it beside the claim, and back both up)")
    if result.checked:
        yield "Its signature holds under --tsa-root. Keep that certificate too."
    else:
        yield "Its signature is NOT checked yet. Get the authority's root certificate, keep it, and give it to"
        yield "'ntlguard verify --claim' as --tsa-root."
