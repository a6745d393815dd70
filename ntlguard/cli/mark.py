"""`ntlguard mark`."""

import shlex
from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

import ntlguard
from ntlguard.cli import described
from ntlguard.cli.common import Device, Json, row, run

SHOWS_IN = {
    "weights": "shows in a copy's file, also after fine-tuning",
    "scores": "shows in the scores that a copy serves",
    "patches": "shows in the labels that a copy serves",
}


def mark(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="A safetensors, PyTorch or ONNX file, a folder or a Hub id. It is only read."),
    ],
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="Images of its domain, labelled or not. Adds scores, measures the cost."),
    ] = None,
    key: Annotated[str | None, Option(metavar="FILE", help="Mark with this key instead of a new one.")] = None,
    owner: Annotated[str | None, Option(metavar="NAME", help="Your name, for the public claim.")] = None,
    budget: Annotated[
        float | None, Option(metavar="SHARE", help="The share of answers on --data that may change. Default: 0.005.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="PATH", help="Default: marked.safetensors, marked.onnx, marked.pth or marked/.")
    ] = None,
    lock_key: Annotated[
        str | None, Option(metavar="FILE", help="A locked model's key, if its private folder is not beside it.")
    ] = None,
    backbone: described.Backbone = None,
    weights: described.Weights = None,
    size: described.Size = None,
    mean: described.Mean = None,
    std: described.Std = None,
    crop: described.Crop = None,
    interpolation: described.Interpolation = None,
    classes: described.Classes = None,
    device: Device = "auto",
    force: Annotated[bool, Option("--force", help="Replace an existing --out. Its key is reused.")] = False,
    as_json: Json = False,
) -> None:
    """Make any model provably yours, in seconds and with no training."""
    run(
        lambda: ntlguard.mark(
            model,
            data=data,
            key=key,
            owner=owner,
            budget=budget,
            out=out,
            lock_key=lock_key,
            backbone=backbone,
            weights=weights,
            size=size,
            mean=mean,
            std=std,
            crop=crop,
            interpolation=interpolation,
            classes=classes,
            device=device,
            force=force,
        ),
        describe,
        as_json=as_json,
    )


def describe(result: "ntlguard.MarkResult") -> Iterator[str]:
    failed = [check for check in result.checks if not check.passed]
    yield f"Marked{f', but its {result.protection} NO LONGER holds' if failed else ''} ({result.seconds:.0f} s)."
    yield from (row("failed", check.detail) for check in failed)
    yield from (row("warning", warning) for warning in result.warnings)
    yield ""
    yield "Evidence"
    yield from (row(kind, SHOWS_IN[kind]) for kind in result.evidence)
    yield from (row(kind, f"left out. {why}") for kind, why in result.left_out.items())
    if result.changed_answers is not None:
        yield ""
        yield f"Answers that changed (the budget is {result.budget:.2%})"
        yield row("measured", f"{result.changed_answers:6.2%}  of the {result.images:,} images that chose the strength")
        if result.changed_held_out is not None:
            yield row("held out", f"{result.changed_held_out:6.2%}")
    if result.checks and not failed:
        yield ""
        yield f"Its {result.protection} still holds"
        yield from (row(check.name, check.detail) for check in result.checks)
    yield ""
    yield "Files"
    yield row("model", f"{result.model}  ({'do not ship it' if failed else 'ship this, and never the original'})")
    yield row("claim", f"{result.claim}  (publish or timestamp it before you ship)")
    yield row("private", f"{result.private}  (back it up; never ship it)")
    yield ""
    if failed:
        yield "Mark it again with --force, --data and a smaller --budget."
    else:
        yield f"To test a suspect: ntlguard verify SUSPECT --key {shlex.quote(str(result.key))}"
