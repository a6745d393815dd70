"""`ntlguard releases`."""

from collections.abc import Iterator

import ntlguard
from ntlguard.cli.common import row

_MOST_CUSTOMERS = 50


def describe(result: "ntlguard.ReleasesResult") -> Iterator[str]:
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
