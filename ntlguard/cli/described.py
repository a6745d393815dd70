"""Options that describe a model which carries no ntlguard metadata."""

from typing import Annotated

from typer import Option

Backbone = Annotated[
    str | None,
    Option(
        "--backbone",
        metavar="NAME",
        help="For a MODEL that does not say: timm:NAME, torchvision:NAME or py:FILE.py:FUNCTION.",
    ),
]
Weights = Annotated[
    str | None,
    Option("--weights", metavar="NAME", help="Which of a checkpoint's sets of weights, as in state_dict_ema."),
]
Size = Annotated[str | None, Option("--size", metavar="N", help="That model's input side in pixels, or HxW.")]
Mean = Annotated[str | None, Option("--mean", metavar="M", help="That model's mean: one value, or three with commas.")]
Std = Annotated[str | None, Option("--std", metavar="S", help="Its standard deviation, likewise.")]
Crop = Annotated[
    float | None,
    Option("--crop", metavar="SHARE", help="Its centre crop: 0.875 for Resize(256), CenterCrop(224). Default: none."),
]
Interpolation = Annotated[str | None, Option("--interpolation", metavar="NAME", help="bilinear, bicubic or nearest.")]
Classes = Annotated[
    str | None,
    Option("--classes", metavar="LIST", help="Its outputs in order: a,b,c or a file. Default: the data's."),
]
