"""Options and advice that the training commands share."""

from typing import Annotated

from typer import Option

Against = Annotated[
    list[str] | None,
    Option("--against", metavar="DATA", help="Report on this domain too, after training. May be repeated."),
]
Method = Annotated[
    str | None,
    Option(
        "--method",
        metavar="NAME",
        help="hntl (the default), or supervised for an unprotected model. "
        "For research: ntl, target-class, hntl-d2s, hntl-no-content, hntl-no-style.",
    ),
]
Backbone = Annotated[
    str | None,
    Option(
        "--backbone", metavar="NAME", help="compact, vgg11|13|19, timm:NAME or torchvision:NAME. Default: by the data."
    ),
]
Pretrained = Annotated[
    bool | None, Option(help="Start from the backbone's published weights (the default).", show_default=False)
]
Size = Annotated[int | None, Option("--size", metavar="N", help="Input side in pixels. Default: by the data.")]
Steps = Annotated[int | None, Option("--steps", metavar="N", help="Cap each phase at N steps.")]
Recipe = Annotated[str, Option("--recipe", metavar="NAME", help="fast or paper.")]
Config = Annotated[str | None, Option("--config", metavar="FILE", help="YAML settings that override the recipe.")]
Seed = Annotated[int | None, Option("--seed", metavar="N", help="Seeds training, never the key. Default: 0.")]
Out = Annotated[str, Option("--out", metavar="FILE", help="Where to write the model.")]
Force = Annotated[bool, Option("--force", help="Replace an existing model. Its key is reused.")]
Resume = Annotated[bool, Option("--resume", help="Go on from where the same command was stopped.")]
Init = Annotated[
    str | None,
    Option("--init", metavar="MODEL", help="Start from your own model: .safetensors, .pth, or a timm folder."),
]


def advice(method: str, otherwise: str) -> str:
    """What to try when a protection did not take."""
    if method != "hntl":
        return f"Try --method hntl with more steps, or {otherwise}."
    return f"Try more steps (drop --steps, or raise distil.steps in a --config file), or {otherwise}."
