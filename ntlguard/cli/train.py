"""`ntlguard train`."""

import shlex
from collections.abc import Iterator

import ntlguard
from ntlguard.cli import training
from ntlguard.cli.common import row, table
from ntlguard.cli.mark import shows_in


def describe(result: "ntlguard.TrainResult") -> Iterator[str]:
    from ntlguard.training.protections import PROTECTIONS

    protection = next(protection for protection in PROTECTIONS.values() if protection.task == result.task)
    headline = {True: "The protection took", False: "The protection did NOT take", None: "Trained, with no protection"}
    accuracy = result.accuracy
    yield f"{headline[result.took]} ({result.seconds:.0f} s)."
    yield from training.failures(result)
    yield ""
    yield "Accuracy on held-out images"
    yield row("allowed", f"{accuracy.allowed:7.2%}  clean source images")
    if accuracy.blocked is not None:
        change = 100 * (accuracy.allowed - accuracy.baseline)
        yield row("blocked", f"{accuracy.blocked:7.2%}  {protection.blocked_images}")
        yield row("baseline", f"{accuracy.baseline:7.2%}  before protection (allowed is {change:+.2f} points from it)")
    if accuracy.least_likely is not None:
        yield row("leakage", f"{accuracy.least_likely:7.2%}  blocked images, taking the least likely class")
    yield from training.balanced(result, accuracy.allowed, accuracy.blocked)
    if result.against:
        yield ""
        yield "Other domains"
        cells = [
            (name, (cells.accuracy, cells.baseline, cells.least_likely, cells.chance))
            for name, cells in result.against.items()
        ]
        yield from table(("accuracy", "baseline", "leakage", "chance"), cells)
    elif protection.caveat:
        yield protection.caveat
    if result.evidence and result.took:
        yield ""
        yield "Evidence"
        yield from (shows_in(kind) for kind in result.evidence)
        yield from (row(kind, f"left out. {why}") for kind, why in result.left_out.items())
    yield ""
    yield "Files"
    yield row("model", f"{result.model}  ({'not protected' if not result.took else 'ship this'})")
    if result.claim:
        yield row("claim", f"{result.claim}  (publish or timestamp it before you ship)")
    if result.report:
        yield row("report", result.report)
    yield row("private", f"{result.private}  ({'back it up; ' if result.claim else ''}never ship it)")
    if result.took is False:
        yield ""
        yield from result.advice
    elif result.claim:
        yield ""
        yield f"To test a suspect: ntlguard verify SUSPECT --key {shlex.quote(str(result.key))}"
