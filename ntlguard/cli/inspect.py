"""`ntlguard inspect`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import ntlguard
from ntlguard.cli.common import row

if TYPE_CHECKING:
    from ntlguard.core.results.inspection import ModelFacts, RunFacts


def describe(result: "ntlguard.InspectResult") -> Iterator[str]:
    version = f"of format version {result.format_version}" if result.format_version else "in its own library's format"
    yield f"{result.file}: a {result.kind}, {version}"
    if result.model:
        yield from _model(result.model)
    if result.run:
        yield from _run(result.run)
    if key := result.key:
        yield from ("", "Its key") if result.model else ()
        yield row("purpose", key.purpose)
        yield row("pattern", f"{key.pattern} (version {key.pattern_version}), at strength {key.patch}")
        yield row("size", f"{key.size} px")
        yield row("secret", "intact by its checksum, and never shown")
    if claim := result.claim:
        yield row("model", claim.tensor_digest)
        yield row("commitment", claim.commitment)
        yield row("tests", f"{', '.join(claim.tests)} (version {claim.test_version})")
        yield from [row("owner", claim.owner)] if claim.owner else ()
    if result.cross_prediction:
        yield from ("", "Cross-prediction on held-out images", f"{'own head':>11}{'new probe':>11}{'chance':>11}")
        for prediction in result.cross_prediction:
            shares = (
                "-" if share is None else f"{share:.1%}"
                for share in (prediction.head, prediction.probe, prediction.chance)
            )
            yield (
                "".join(f"{share:>11}" for share in shares) + f"   the {prediction.predicts}, from {prediction.factor}"
            )
    if result.pictures:
        yield from ("", "Pictures", *(f"  {file}" for file in result.pictures.values()))
    if result.notes:
        yield from ("", *result.notes)


def _model(model: "ModelFacts") -> Iterator[str]:
    from ntlguard.data.classes import listing

    steps = model.preprocessing
    resized = f", cropped from {steps['resize']} px" if steps["resize"] else ""
    width = f" x {steps['width']}" if "width" in steps else ""
    channels = {name: ", ".join(f"{value:g}" for value in steps[name]) for name in ("mean", "std")}
    yield row("network", f"{model.architecture}, {model.parameters:,} parameters")
    yield row("classes", f"{len(model.classes):,}: {listing(model.classes, 20)}")
    yield row(
        "input",
        f"{steps['size']}{width} px{resized}, {steps['interpolation']}; mean {channels['mean']}; std {channels['std']}",
    )
    yield row("digest", model.tensor_digest)


def _run(run: "RunFacts") -> Iterator[str]:
    took = {True: "; the protection took", False: "; the protection did NOT take", None: ""}[run.took]
    yield from ("", f"Its run, from {run.private}")
    yield row("task", f"{run.task}, by {run.method}{took}")
    yield row("finished", run.finished)
    yield from (row(role, name) for role, name in run.data.items())
    yield row("accuracy", ", ".join(f"{name.replace('_', ' ')} {share:.1%}" for name, share in run.accuracy.items()))
