"""`ntlguard stamp`."""

from collections.abc import Iterator

import ntlguard


def describe(result: "ntlguard.StampResult") -> Iterator[str]:
    count = f"{result.images:,} stamped image{'' if result.images == 1 else 's'}"
    yield f"Wrote {count} ({result.size} x {result.size} PNG) to {result.out}."
    yield "Use them without --key. Keep them as private as the key: the stamp can be read from them."
