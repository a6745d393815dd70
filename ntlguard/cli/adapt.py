"""`ntlguard adapt`."""

import shlex
from collections.abc import Iterator

import ntlguard
from ntlguard.cli.common import row


def describe(result: "ntlguard.AdaptResult") -> Iterator[str]:
    accuracy, gap = result.accuracy, result.divergence
    labels = "with" if result.target_labels else "without"
    outcome = "NOT adapted" if result.collapsed else "Adapted"
    yield f"{outcome} to {result.target} by {result.method}, {labels} its labels ({result.seconds:.0f} s)."
    yield from (row("warning", warning) for warning in result.warnings)
    yield ""
    yield "Accuracy on held-out images"
    if accuracy.target is None or accuracy.before is None:
        yield row("target", "unknown: it has no labels of the model's classes")
    else:
        yield row("target", f"{accuracy.target:7.2%}  ({accuracy.before:.2%} before adapting)")
    yield from (row("source", f"{found:7.2%}  {name}") for name, found in accuracy.sources.items())
    yield ""
    yield "Domains"
    yield row("divergence", f"{gap.before:.2f} before, {gap.after:.2f} after  (0: alike to the model; 2: fully apart)")
    if spread := result.spread:
        yield row(
            "classes", f"{spread.before:.1f} before, {spread.after:.1f} after  (the spread of the target's answers)"
        )
    yield from (row("alone", f"{found:7.2%}  {name}") for name, found in result.standalone.items())
    if result.direction:
        yield row("drawn to", result.direction)
    yield ""
    yield "Files"
    yield row("model", f"{result.model}  (not protected)")
    yield row("report", result.report)
    yield ""
    yield f"To protect it: ntlguard train --init {shlex.quote(str(result.model))} --source DATA --patch 20"
