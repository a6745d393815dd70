"""`ntlguard inspect`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import ntlguard
from ntlguard.cli import described
from ntlguard.cli.common import Data, Device, Json, row, run

if TYPE_CHECKING:
    from ntlguard.results.inspection import ModelFacts, RunFacts


def inspect(
    file: Annotated[str, Argument(metavar="FILE", help="A model, a key or a claim.")],
    pictures: Annotated[bool, Option(help="Draw a run's diagnostics (the default).", show_default=False)] = True,
    data: Data = None,
    target: Annotated[str | None, Option(metavar="DATA", help="The blocked domain. Default: the run's own.")] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="Where pictures go. Default: the private folder.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the pictures in --out.")] = False,
    backbone: described.Backbone = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Say what a model, a key or a claim is, and draw a run's diagnostics."""
    run(
        lambda: ntlguard.inspect(
            file, pictures=pictures, data=data, target=target, out=out, force=force, device=device, backbone=backbone
        ),
        describe,
        as_json=as_json,
    )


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
        for it in result.cross_prediction:
            shares = ("-" if share is None else f"{share:.1%}" for share in (it.head, it.probe, it.chance))
            yield "".join(f"{share:>11}" for share in shares) + f"   the {it.predicts}, from {it.factor}"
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
