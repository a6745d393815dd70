"""`ntlguard challenge`."""

import shlex
from collections.abc import Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli.common import Data, Json, row, run


def challenge(
    key: Annotated[str, Option(metavar="FILE", help="Your ownership key.")],
    out: Annotated[str, Option(metavar="DIR", help="A new folder for the queries.")],
    data: Data = None,
    bgr: Annotated[bool, Option("--bgr", help="Swap red and blue, for a service that may do so too.")] = False,
    as_json: Json = False,
) -> None:
    """Write the ownership test's queries as files, to send to a suspect's API."""
    run(lambda: ntlguard.challenge(key=key, data=data, out=out, bgr=bgr), describe, as_json=as_json)


def describe(result: "ntlguard.ChallengeResult") -> Iterator[str]:
    yield f"Wrote {result.queries:,} queries ({result.size} x {result.size} PNG)."
    yield row("queries", f"{result.folder}  (send each to the suspect as it is, in the order of their names)")
    yield row("answers", f"{result.answers}  (fill in the suspect's labels: names, numbers, or 'none' if it declines)")
    yield row("manifest", f"{result.manifest}  (keep it private: it tells the marks from the controls)")
    yield ""
    yield "Then: " + shlex.join(
        ["ntlguard", "verify", "--challenge", str(result.out), "--answers", str(result.answers)]
    )
    yield "A suspect that logs the queries can learn to dodge the marks, so count on asking only once."
