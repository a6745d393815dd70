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
        str, Option("--format", metavar="NAME", help="onnx, timm or transformers. Or stamp, for a lock's stamp.")
    ],
    out: Annotated[str, Option(metavar="PATH", help="An .onnx file, a folder, or for a stamp also an .npy file.")],
    key: Annotated[
        str | None, Option(metavar="FILE", help="For a stamp, the authorization key. Default: the one beside MODEL.")
    ] = None,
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
            key=key,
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
