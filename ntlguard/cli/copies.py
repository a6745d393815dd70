"""What `issue` and `releases` print."""

import shlex
from collections.abc import Iterator

import ntlguard
from ntlguard.cli.common import row
from ntlguard.cli.mark import shows_in

_MOST_SHOWN = 20
_MOST_CUSTOMERS = 50


def issue(result: "ntlguard.IssueResult") -> Iterator[str]:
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


def releases(result: "ntlguard.ReleasesResult") -> Iterator[str]:
    count = len(result.releases)
    yield f"{count:,} release{'s' * (count > 1)}." if count else "No private folder in there holds a release."
    for release in result.releases:
        yield ""
        yield str(release.claim)
        yield row("private", release.private)
        yield row("date", release.date)
        yield from [row("owner", release.owner)] if release.owner else ()
        yield row("digest", release.tensor_digest)
        yield row("evidence", ", ".join(release.evidence))
        yield row("timestamp", release.timestamp or "none; 'ntlguard timestamp' gets one")
        yield row("customers", f"{len(release.customers):,}" if release.customers else "none")
        yield from (row("", name) for name in release.customers[:_MOST_CUSTOMERS])
        if len(release.customers) > _MOST_CUSTOMERS:
            yield row("", "and more; --json lists them all")
    yield from [""] * bool(result.warnings)
    yield from (row("warning", warning) for warning in result.warnings)
