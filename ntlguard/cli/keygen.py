"""`ntlguard keygen`."""

from collections.abc import Iterator

import ntlguard


def describe(result: "ntlguard.KeygenResult") -> Iterator[str]:
    from ntlguard.vault.keys.key import BACK_IT_UP

    yield f"Wrote an {result.purpose} key (patch {result.patch}, {result.size} px) to {result.key}."
    yield BACK_IT_UP
    if result.preview:
        yield f"{result.preview} shows decoys of the same strength, and is safe to share."
