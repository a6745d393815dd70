"""`ntlguard evaluate`."""

from collections.abc import Iterator

import ntlguard


def describe(result: "ntlguard.EvaluateResult") -> Iterator[str]:
    from ntlguard.data.classes import listing

    marked = f", with the key's {'stamp' if result.stamped else 'marks'}" if result.patched else ""
    yield f"Top-1 accuracy: {result.accuracy.top1:.2%} on {result.images:,} held-out images{marked}."
    if result.skipped_classes:
        yield f"Not scored, because the model has no such class: {listing(result.skipped_classes)}."
