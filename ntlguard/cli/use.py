"""What the commands that run or export a model print."""

from collections.abc import Iterator

import ntlguard


def evaluate(result: "ntlguard.EvaluateResult") -> Iterator[str]:
    from ntlguard.data.classes import listing

    marked = f", with the key's {'stamp' if result.stamped else 'marks'}" if result.patched else ""
    yield f"Top-1 accuracy: {result.accuracy.top1:.2%} on {result.images:,} held-out images{marked}."
    if result.skipped_classes:
        yield f"Not scored, because the model has no such class: {listing(result.skipped_classes)}."


def predict(result: "ntlguard.PredictResult") -> Iterator[str]:
    width = min(40, max(len(prediction.label) for prediction in result.predictions))
    for prediction in result.predictions:
        yield f"{prediction.label:<{width}}  {prediction.file}"


def stamp(result: "ntlguard.StampResult") -> Iterator[str]:
    count = f"{result.images:,} stamped image{'' if result.images == 1 else 's'}"
    yield f"Wrote {count} ({result.size} x {result.size} PNG) to {result.out}."
    yield "Use them without --key. Keep them as private as the key: the stamp can be read from them."


def export(result: "ntlguard.ExportResult") -> Iterator[str]:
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
