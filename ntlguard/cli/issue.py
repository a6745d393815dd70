"""`ntlguard issue`."""

import shlex
from collections.abc import Iterator

import ntlguard
from ntlguard.cli.common import row
from ntlguard.cli.mark import shows_in

_MOST_SHOWN = 20


def describe(result: "ntlguard.IssueResult") -> Iterator[str]:
    copies = result.copies
    yield f"Issued {len(copies):,} {'copy' if len(copies) == 1 else 'copies'} ({result.seconds:.0f} s)."
    yield from (row("warning", warning) for warning in result.warnings)
    yield ""
    yield from (f"  {copy.file}  for {copy.customer}{', as before' * copy.again}" for copy in copies[:_MOST_SHOWN])
    if len(copies) > _MOST_SHOWN:
        yield f"  and {len(copies) - _MOST_SHOWN:,} more, which the ledger and --json list"
    yield ""
    yield "What names the customer"
    yield from (shows_in(kind) for kind in result.evidence)
    yield ""
    yield "Files"
    yield row("claim", f"{result.claim}  (publish or timestamp it before you ship)")
    yield row("ledger", f"{result.ledger}  (back it up again now; never ship it)")
    yield ""
    if sealed := sum(copy.sealed for copy in copies):
        yield from [f"Only {sealed:,} of them are sealed: the others have no recipient."] * (sealed < len(copies))
        yield "Sealing protects a file in transit and at rest. It does not protect it from the customer."
    yield "Ship only these copies: the model that they were made from names nobody."
    yield f"To learn whose copy leaked: ntlguard verify SUSPECT --key {shlex.quote(str(result.key))}"
