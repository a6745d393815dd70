"""`ntlguard demo`."""

import shlex
from collections.abc import Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli import verify
from ntlguard.cli.common import Device, Json, run


def demo(
    out: Annotated[str, Option(metavar="DIR", help="Where to write the two models.")] = "ntlguard-demo",
    device: Device = "auto",
    force: Annotated[bool, Option("--force", help="Replace an earlier demo's models.")] = False,
    as_json: Json = False,
) -> None:
    """Mark a small model, find it owned, and clear an unmarked one.

    It needs no download, and takes about two minutes on two cores.
    """
    run(lambda: ntlguard.demo(out=out, device=device, force=force), describe, as_json=as_json)


def describe(result: "ntlguard.DemoResult") -> Iterator[str]:
    for title, trained, verified in (
        ("Your marked model", result.marked, result.verify_marked),
        ("Their unmarked model", result.unmarked, result.verify_unmarked),
    ):
        yield ""
        yield f"== {title}: {trained.model}"
        yield from verify.describe(verified)
    yield ""
    ending = "Done" if result.exit_code == 0 else "The verdicts are not the expected owned and no-evidence. Stopped"
    yield f"{ending} after {result.seconds:.0f} s. Try: ntlguard verify {shlex.quote(str(result.marked.model))}"
