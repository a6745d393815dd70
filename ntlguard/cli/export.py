"""`ntlguard export`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli import described
from ntlguard.cli.common import Json, Model, run


def export(
    model: Model,
    kind: Annotated[
        str, Option("--format", metavar="NAME", help="onnx; or timm or transformers, for a network of that library.")
    ],
    out: Annotated[str, Option(metavar="PATH", help="An .onnx file, or a folder for the other two.")],
    force: Annotated[bool, Option("--force", help="Replace an earlier export.")] = False,
    backbone: described.Backbone = None,
    weights: described.Weights = None,
    size: described.Size = None,
    mean: described.Mean = None,
    std: described.Std = None,
    crop: described.Crop = None,
    interpolation: described.Interpolation = None,
    classes: described.Classes = None,
    as_json: Json = False,
) -> None:
    """Write a model in a format that runs without ntlguard."""
    run(
        lambda: ntlguard.export(
            model,
            format=kind,
            out=out,
            force=force,
            backbone=backbone,
            weights=weights,
            size=size,
            mean=mean,
            std=std,
            crop=crop,
            interpolation=interpolation,
            classes=classes,
        ),
        describe,
        as_json=as_json,
    )


def describe(result: "ntlguard.ExportResult") -> Iterator[str]:
    check = result.check
    yield f"Wrote {result.out}, with the classes and the preprocessing."
    yield (
        f"Without ntlguard it gave the same label for {check.same_labels} of {check.images} synthetic images, "
        f"with logits within {check.largest_difference:.1e}."
    )
    yield "It holds no key. If the model is locked, stamp its input first."
