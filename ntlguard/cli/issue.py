"""`ntlguard issue`."""

import shlex
from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

import ntlguard
from ntlguard.cli import described
from ntlguard.cli.common import Json, row, run
from ntlguard.cli.mark import SHOWS_IN

_MOST_SHOWN = 20


def issue(
    model: Annotated[str, Argument(metavar="MODEL", help="Your marked or locked model. It is only read.")],
    to: Annotated[str | None, Option(metavar="NAME", help="The customer. The same name gets the same copy.")] = None,
    customers: Annotated[
        str | None, Option(metavar="CSV", help="In place of --to: a table with 'name', and perhaps 'recipient'.")
    ] = None,
    seal: Annotated[
        str | None, Option(metavar="RECIPIENT", help="Encrypt the copy for this age or SSH public key.")
    ] = None,
    out: Annotated[str, Option(metavar="DIR", help="The folder for the copies.")] = "copies",
    key: Annotated[
        str | None, Option(metavar="FILE", help="The key in the model's private folder, if that is not beside it.")
    ] = None,
    weights: described.Weights = None,
    force: Annotated[bool, Option("--force", help="Replace other files that have the copies' names.")] = False,
    as_json: Json = False,
) -> None:
    """Give each customer a copy that names them if it leaks."""
    run(
        lambda: ntlguard.issue(
            model, to=to, customers=customers, seal=seal, out=out, key=key, weights=weights, force=force
        ),
        describe,
        as_json=as_json,
    )


def describe(result: "ntlguard.IssueResult") -> Iterator[str]:
    copies = result.copies
    yield f"Issued {len(copies):,} {'copy' if len(copies) == 1 else 'copies'} ({result.seconds:.0f} s)."
    yield from (row("warning", warning) for warning in result.warnings)
    yield ""
    yield from (f"  {it.file}  for {it.customer}{', as before' * it.again}" for it in copies[:_MOST_SHOWN])
    if len(copies) > _MOST_SHOWN:
        yield f"  and {len(copies) - _MOST_SHOWN:,} more, which the ledger and --json list"
    yield ""
    yield "What names the customer"
    yield from (row(kind, SHOWS_IN[kind]) for kind in result.evidence)
    yield ""
    yield "Files"
    yield row("claim", f"{result.claim}  (publish or timestamp it before you ship)")
    yield row("ledger", f"{result.ledger}  (back it up again now; never ship it)")
    yield ""
    if sealed := sum(it.sealed for it in copies):
        yield from [f"Only {sealed:,} of them are sealed: the others have no recipient."] * (sealed < len(copies))
        yield "Sealing protects a file in transit and at rest. It does not protect it from the customer."
    yield "Ship only these copies: the model that they were made from names nobody."
    yield f"To learn whose copy leaked: ntlguard verify SUSPECT --key {shlex.quote(str(result.key))}"
