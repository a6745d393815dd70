"""`ntlguard evaluate`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli import described
from ntlguard.cli.common import Data, Device, Json, Model, run


def evaluate(
    model: Model,
    data: Data = None,
    key: Annotated[str | None, Option(metavar="FILE", help="Add this key's stamp or marks first.")] = None,
    device: Device = "auto",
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
    """Measure a model's accuracy on a data set's held-out images."""
    run(
        lambda: ntlguard.evaluate(
            model,
            data=data,
            key=key,
            device=device,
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


def describe(result: "ntlguard.EvaluateResult") -> Iterator[str]:
    from ntlguard.data.classes import listing

    marked = f", with the key's {'stamp' if result.stamped else 'marks'}" if result.patched else ""
    yield f"Top-1 accuracy: {result.accuracy.top1:.2%} on {result.images:,} held-out images{marked}."
    if result.skipped_classes:
        yield f"Not scored, because the model has no such class: {listing(result.skipped_classes)}."
