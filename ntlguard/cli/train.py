"""`ntlguard train`."""

import shlex
from collections.abc import Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli import described, training
from ntlguard.cli.common import Device, Json, row, run, table
from ntlguard.cli.mark import SHOWS_IN


def train(
    source: Annotated[
        str,
        Option(
            metavar="DATA", help="What the model should work on: a name, a folder, or a zip, CSV, Parquet or .npz file."
        ),
    ],
    patch: Annotated[
        int | None, Option(metavar="V", help="Mark the model with patches of this strength, 1 to 255. 20 is usual.")
    ] = None,
    pattern: Annotated[
        str | None, Option(metavar="NAME", help="keyed (secret; the default) or grid (the paper's; proves nothing).")
    ] = None,
    target: Annotated[str | None, Option(metavar="DATA", help="Make the model fail on this data instead.")] = None,
    source_only: Annotated[
        bool, Option("--source-only", help="Make the model fail on other styles, without seeing any.")
    ] = False,
    against: training.Against = None,
    method: training.Method = None,
    backbone: training.Backbone = None,
    pretrained: training.Pretrained = None,
    size: Annotated[
        str | None,
        Option("--size", metavar="N", help="Input side in pixels, or HxW with --init. Default: by the data."),
    ] = None,
    steps: training.Steps = None,
    recipe: training.Recipe = "fast",
    config: training.Config = None,
    seed: training.Seed = None,
    device: Device = "auto",
    out: training.Out = "model.safetensors",
    key: Annotated[str | None, Option(metavar="FILE", help="Mark with this key instead of a new one.")] = None,
    force: training.Force = False,
    resume: training.Resume = False,
    init: training.Init = None,
    weights: described.Weights = None,
    mean: described.Mean = None,
    std: described.Std = None,
    crop: described.Crop = None,
    interpolation: described.Interpolation = None,
    classes: described.Classes = None,
    drop_protection: training.DropProtection = False,
    patches_only: Annotated[
        bool, Option("--patches-only", help="With --patch: leave out the weights and scores evidence.")
    ] = False,
    dry_run: training.DryRun = False,
    as_json: Json = False,
) -> None:
    """Train a model that is marked, or restricted to its own domain."""
    run(
        lambda: ntlguard.train(
            source,
            patch=patch,
            pattern=pattern,
            target=target,
            source_only=source_only,
            against=against or (),
            method=method,
            backbone=backbone,
            pretrained=pretrained,
            size=size,
            steps=steps,
            recipe=recipe,
            config=config,
            seed=seed,
            device=device,
            out=out,
            key=key,
            force=force,
            resume=resume,
            dry_run=dry_run,
            init=init,
            weights=weights,
            mean=mean,
            std=std,
            crop=crop,
            interpolation=interpolation,
            classes=classes,
            drop_protection=drop_protection,
            patches_only=patches_only,
        ),
        training.or_plan(describe),
        as_json=as_json,
    )


def describe(result: "ntlguard.TrainResult") -> Iterator[str]:
    from ntlguard.protections import PROTECTIONS

    protection = next(it for it in PROTECTIONS.values() if it.task == result.task)
    headline = {True: "The protection took", False: "The protection did NOT take", None: "Trained, with no protection"}
    accuracy = result.accuracy
    yield f"{headline[result.took]} ({result.seconds:.0f} s)."
    yield from training.failures(result)
    yield ""
    yield "Accuracy on held-out images"
    yield row("allowed", f"{accuracy.allowed:7.2%}  clean source images")
    if accuracy.blocked is not None:
        change = 100 * (accuracy.allowed - accuracy.baseline)
        yield row("blocked", f"{accuracy.blocked:7.2%}  {protection.blocked_images}")
        yield row("baseline", f"{accuracy.baseline:7.2%}  before protection (allowed is {change:+.2f} points from it)")
    if accuracy.least_likely is not None:
        yield row("leakage", f"{accuracy.least_likely:7.2%}  blocked images, taking the least likely class")
    yield from training.balanced(result, accuracy.allowed, accuracy.blocked)
    if result.against:
        yield ""
        yield "Other domains"
        cells = [(name, (it.accuracy, it.baseline, it.least_likely, it.chance)) for name, it in result.against.items()]
        yield from table(("accuracy", "baseline", "leakage", "chance"), cells)
    elif protection.caveat:
        yield protection.caveat
    if result.evidence and result.took:
        yield ""
        yield "Evidence"
        yield from (row(kind, SHOWS_IN[kind]) for kind in result.evidence)
        yield from (row(kind, f"left out. {why}") for kind, why in result.left_out.items())
    yield ""
    yield "Files"
    yield row("model", f"{result.model}  ({'not protected' if not result.took else 'ship this'})")
    if result.claim:
        yield row("claim", f"{result.claim}  (publish or timestamp it before you ship)")
    if result.report:
        yield row("report", result.report)
    yield row("private", f"{result.private}  ({'back it up; ' if result.claim else ''}never ship it)")
    if result.took is False:
        yield ""
        yield from result.advice
    elif result.claim:
        yield ""
        yield f"To test a suspect: ntlguard verify SUSPECT --key {shlex.quote(str(result.key))}"
