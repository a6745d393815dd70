"""Output and advice that the training commands share."""

from collections.abc import Callable, Iterator
from typing import Any

import ntlguard
from ntlguard.cli.common import row


def or_plan(describe: Callable[[Any], Iterator[str]]) -> Callable[[Any], Iterator[str]]:
    return lambda result: _plan(result) if isinstance(result, ntlguard.DryRunResult) else describe(result)


def _plan(result: "ntlguard.DryRunResult") -> Iterator[str]:
    def spelled(seconds: float) -> str:
        if seconds < 100:
            return f"{seconds:.0f} s"
        return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"

    threads = f", on {result.threads} thread{'s' * (result.threads > 1)}" if result.device == "cpu" else ""
    yield f"A dry run: nothing was written. It would take about {spelled(result.estimated_seconds)}."
    yield from (row("warning", warning) for warning in result.warnings)
    yield ""
    yield row("model", f"{result.backbone} at {result.size} px, by {result.method} (the preset {result.preset})")
    yield row("data", f"{result.images:,} training images, and {result.held_out:,} held out")
    yield row("device", f"{result.device} in {result.precision}{threads}")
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
    if (by_class := result.balanced) is None:
        return
    if max(abs(by_class.allowed - allowed), abs((by_class.blocked or 0) - (blocked or 0))) > 0.03:
        listed = ", ".join(f"{name} {share:.1%}" for name, share in by_class if share is not None)
        yield row("by class", f"{listed}  (each class counts equally, as in the checks)")
