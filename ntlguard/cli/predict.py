"""`ntlguard predict`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli import described
from ntlguard.cli.common import Device, Images, Json, Model, run


def predict(
    model: Model,
    images: Images,
    key: Annotated[
        str | None, Option(metavar="FILE", help="Stamp the images with this key. Omit it if they are stamped already.")
    ] = None,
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
    """Label image files."""
    run(
        lambda: ntlguard.predict(
            model,
            images,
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


def describe(result: "ntlguard.PredictResult") -> Iterator[str]:
    width = min(40, max(len(prediction.label) for prediction in result.predictions))
    for prediction in result.predictions:
        yield f"{prediction.label:<{width}}  {prediction.file}"
