"""`ntlguard timestamp`."""

from collections.abc import Iterator

import ntlguard
from ntlguard.cli.common import row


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
