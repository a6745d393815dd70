"""`ntlguard train`."""

import shlex
from collections.abc import Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli.common import Device, Json, row, run


def train(
    source: Annotated[str, Option(metavar="DATA", help="What the model should work on: a name, or an .npz file.")],
    patch: Annotated[
        int | None, Option(metavar="V", help="Mark the model with patches of this intensity, 1 to 255. 20 is usual.")
    ] = None,
    pattern: Annotated[
        str | None, Option(metavar="NAME", help="keyed (secret; the default) or grid (the paper's; proves nothing).")
    ] = None,
    target: Annotated[str | None, Option(metavar="DATA", help="Make the model fail on this data instead.")] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="hntl (the default), or supervised for an unprotected model.")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="compact, vgg11, vgg13, vgg19 or timm:NAME. Default: by the data.")
    ] = None,
    pretrained: Annotated[
        bool | None, Option(help="Start from the backbone's published weights (the default).", show_default=False)
    ] = None,
    size: Annotated[int | None, Option(metavar="N", help="Input side in pixels. Default: by the data.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Cap each phase at N steps.")] = None,
    recipe: Annotated[str, Option(metavar="NAME", help="fast or paper.")] = "fast",
    config: Annotated[str | None, Option(metavar="FILE", help="YAML settings that override the recipe.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seeds training, never the key. Default: 0.")] = None,
    device: Device = "auto",
    out: Annotated[str, Option(metavar="FILE", help="Where to write the model.")] = "model.safetensors",
    key: Annotated[str | None, Option(metavar="FILE", help="Mark with this key instead of a new one.")] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing model. Its key is reused.")] = False,
    as_json: Json = False,
) -> None:
    """Train a model that is marked, or fails on a target domain."""
    run(
        lambda: ntlguard.train(
            source,
            patch=patch,
            pattern=pattern,
            target=target,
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
        ),
        describe,
        as_json=as_json,
    )


def describe(result: "ntlguard.TrainResult") -> Iterator[str]:
    headline = {True: "The protection took", False: "The protection did NOT take", None: "Trained, with no protection"}
    accuracy = result.accuracy
    yield f"{headline[result.took]} ({result.seconds:.0f} s)."
    yield from (row("failed", check.detail) for check in result.checks if not check.passed)
    yield ""
    yield "Accuracy on held-out images"
    yield row("allowed", f"{accuracy.allowed:7.2%}  clean source images")
    if accuracy.blocked is not None:
        blocked = "the same images, marked" if result.key else "target images"
        change = 100 * (accuracy.allowed - accuracy.baseline)
        yield row("blocked", f"{accuracy.blocked:7.2%}  {blocked}")
        yield row("baseline", f"{accuracy.baseline:7.2%}  before protection (allowed is {change:+.2f} points from it)")
    yield ""
    yield "Files"
    yield row("model", f"{result.model}  ({'not protected' if not result.took else 'ship this'})")
    if result.claim:
        yield row("claim", f"{result.claim}  (publish or timestamp it before you ship)")
    yield row("private", f"{result.private}  ({'back it up; ' if result.claim else ''}never ship it)")
    if result.took is False:
        stronger = "a stronger --patch" if result.key else "a larger --size"
        yield ""
        yield (
            f"Try --method hntl with more steps, or {stronger}."
            if result.method == "supervised"
            else (f"Try more steps (drop --steps, or raise distil.steps in a --config file), or {stronger}.")
        )
    elif result.claim:
        yield ""
        yield f"To test a suspect: ntlguard verify SUSPECT.safetensors --key {shlex.quote(str(result.key))}"
