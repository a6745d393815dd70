"""Options, output and advice that the training commands share."""

from collections.abc import Callable, Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli.common import Shown, row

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
        "For research: ntl, cuti, target-class, hntl-d2s, hntl-no-content, hntl-no-style.",
    ),
]
Backbone = Annotated[
    str | None,
    Option(
        "--backbone",
        metavar="NAME",
        help="compact, vgg11|13|19, timm:NAME, torchvision:NAME or py:FILE.py:FUNCTION. Default: by the data.",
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
Out = Annotated[
    str, Option("--out", metavar="PATH", help="The model's file, or a folder for a timm or transformers --init.")
]
Force = Annotated[bool, Option("--force", help="Replace an existing model. Its key is reused.")]
Resume = Annotated[bool, Option("--resume", help="Go on from where the same command was stopped.")]
Init = Annotated[
    str | None,
    Option(
        "--init", metavar="MODEL", help="Start from your own model: a file, a timm or transformers folder, or a Hub id."
    ),
]
DryRun = Annotated[bool, Option("--dry-run", help="Write nothing. Show the plan, and its time and memory here.")]
DropProtection = Annotated[
    bool, Option("--drop-protection", help="Go ahead even if this run removes a protection that --init has.")
]


def or_plan(describe: Callable[[Shown], Iterator[str]]) -> Callable[[Shown], Iterator[str]]:
    return lambda result: _plan(result) if isinstance(result, ntlguard.DryRunResult) else describe(result)


def _plan(result: "ntlguard.DryRunResult") -> Iterator[str]:
    def spelled(seconds: float) -> str:
        return (
            f"{seconds:.0f} s"
            if seconds < 100
            else f"{seconds / 60:.0f} min"
            if seconds < 6000
            else f"{seconds / 3600:.1f} h"
        )

    where = f"{result.device} in {result.precision}" + f", on {result.threads} thread{'s' * (result.threads > 1)}" * (
        result.device == "cpu"
    )
    yield f"A dry run: nothing was written. It would take about {spelled(result.estimated_seconds)}."
    yield from (row("warning", warning) for warning in result.warnings)
    yield ""
    yield row("model", f"{result.backbone} at {result.size} px, by {result.method} (the preset {result.preset})")
    yield row("data", f"{result.images:,} training images, and {result.held_out:,} held out")
    yield row("device", where)
    for stage in result.stages:
        yield row(
            f"{stage.name} ", f"{spelled(stage.seconds):>7}" + (f"  {stage.steps:,} steps" if stage.steps else "")
        )
    if result.peak_bytes:
        on_gpu = f", and {result.peak_gpu_bytes / 1e9:.1f} GB on the GPU" if result.peak_gpu_bytes else ""
        yield row("memory", f"at least {result.peak_bytes / 1e9:.1f} GB{on_gpu}")


def failures(result: "ntlguard.TrainResult | ntlguard.AuthorizeResult") -> Iterator[str]:
    """The checks that kept a protection from taking, and every warning."""
    if result.took is False:
        yield from (row("failed", f"{check.name}: {check.detail}") for check in result.checks if not check.passed)
    yield from (row("warning", warning) for warning in result.warnings)


def balanced(
    result: "ntlguard.TrainResult | ntlguard.AuthorizeResult", allowed: float, blocked: float | None
) -> Iterator[str]:
    """Only where the classes differ so much in size that the plain accuracies mislead."""
    if (it := result.balanced) and max(abs(it.allowed - allowed), abs((it.blocked or 0) - (blocked or 0))) > 0.03:
        shares = {"allowed": it.allowed, "blocked": it.blocked, "baseline": it.baseline, "chance": it.chance}
        listed = ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share is not None)
        yield row("by class", f"{listed}  (each class counts equally, as in the checks)")
