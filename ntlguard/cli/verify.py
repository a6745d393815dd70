"""`ntlguard verify`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

import ntlguard
from ntlguard.cli.common import Data, Device, Json, row, run


def verify(
    model: Annotated[str, Argument(metavar="MODEL", help="The suspect, a .safetensors model.")],
    key: Annotated[
        str | None, Option(metavar="FILE", help="Your key. Default: the one in the private folder beside MODEL.")
    ] = None,
    data: Data = None,
    claim: Annotated[str | None, Option(metavar="FILE", help="Check that the key opens this public claim.")] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Test whether a suspect carries your marks.

    Exits with 0 for owned, 3 for no-evidence and 4 for inconclusive.
    """
    run(lambda: ntlguard.verify(model, key=key, data=data, claim=claim, device=device), describe, as_json=as_json)


def describe(result: "ntlguard.VerifyResult") -> Iterator[str]:
    from ntlguard.ownership.statistics import OWNED_EFFECT, OWNED_P

    yield f"Verdict: {result.verdict}"
    yield result.reason
    if result.p_value is not None:
        yield row("p-value", f"{result.p_value:.2g}  (owned needs {OWNED_P:g} or less)")
        yield row("effect", f"{result.effect:.2f}  (owned needs {OWNED_EFFECT} or more)")
        yield row("queries", f"{result.queries:,}")
    accuracy = result.accuracy
    yield row("accuracy", f"{accuracy.clean:.2%} clean, {accuracy.patched:.2%} marked, on {result.images:,} images")
    if result.claim:
        tensors = "are exactly" if result.claim.same_tensors else "differ from"
        yield row("claim", f"the key opens it; the suspect's tensors {tensors} the claimed ones")
    if result.verdict == "owned":
        yield "This is evidence only if the key was fixed, by a dated claim, before its holder saw the suspect."
    elif result.verdict == "no-evidence":
        yield "That does not rule out a copy: further training can remove a mark."
