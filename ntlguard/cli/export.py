"""`ntlguard export`."""

from collections.abc import Iterator

import ntlguard


def describe(result: "ntlguard.ExportResult") -> Iterator[str]:
    check = result.check
    is_stamp = result.format == "stamp"
    yield f"Wrote {result.out}, with {'the stamp' if is_stamp else 'the classes and the preprocessing'}."
    yield (
        f"Without ntlguard it gave the same label for {check.same_labels} of {check.images} synthetic images, "
        f"with logits within {check.largest_difference:.1e}."
    )
    if is_stamp:
        yield "It opens the model, so keep it as secret as the key, and send it apart from the model."
    else:
        yield "It holds no key. If the model is locked, stamp its input first: --format stamp exports the stamp."
