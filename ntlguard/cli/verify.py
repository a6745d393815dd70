"""`ntlguard verify`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

import ntlguard
from ntlguard.cli import described
from ntlguard.cli.common import Data, Device, Json, ReplaceReport, Report, row, run


def verify(
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="The suspect: a .safetensors or .onnx file, or a timm folder.")
    ] = None,
    key: Annotated[
        str | None, Option(metavar="FILE", help="Your key. Default: the one in the private folder beside MODEL.")
    ] = None,
    data: Data = None,
    claim: Annotated[str | None, Option(metavar="FILE", help="Check that the key opens this public claim.")] = None,
    challenge: Annotated[str | None, Option(metavar="DIR", help="In place of MODEL: a challenge's folder.")] = None,
    answers: Annotated[str | None, Option(metavar="CSV", help="The suspect's answers to that challenge.")] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="For a MODEL without metadata. Default: that of the key's model.")
    ] = None,
    size: Annotated[int | None, Option(metavar="N", help="That model's input side in pixels.")] = None,
    mean: described.Mean = None,
    std: described.Std = None,
    crop: described.Crop = None,
    interpolation: described.Interpolation = None,
    classes: described.Classes = None,
    device: Device = "auto",
    report: Report = None,
    force: ReplaceReport = False,
    as_json: Json = False,
) -> None:
    """Test whether a suspect carries your marks.

    Exits with 0 for owned, 3 for no-evidence and 4 for inconclusive.
    """
    run(
        lambda: ntlguard.verify(
            model,
            key=key,
            data=data,
            claim=claim,
            device=device,
            challenge=challenge,
            answers=answers,
            backbone=backbone,
            size=size,
            mean=mean,
            std=std,
            crop=crop,
            interpolation=interpolation,
            classes=classes,
            report=report,
            force=force,
        ),
        describe,
        as_json=as_json,
    )


def describe(result: "ntlguard.VerifyResult") -> Iterator[str]:
    from ntlguard.ownership.evidence.patches import OWNED_EFFECT, OWNED_P

    yield f"Verdict: {result.verdict}"
    yield result.reason
    if result.p_value is not None:
        yield row("p-value", f"{result.p_value:.2g}  (owned needs {OWNED_P:g} or less)")
        yield row("effect", f"{result.effect:.2f}  (owned needs {OWNED_EFFECT} or more)")
        yield row(
            "queries", f"{result.queries:,}" + (f", {result.missing:,} of them unanswered" if result.missing else "")
        )
    yield row("fed as", f"{result.fed_as}" + (f"  (p allows for {result.ways} ways)" if result.ways > 1 else ""))
    accuracy = result.accuracy
    yield row("accuracy", f"{accuracy.clean:.2%} clean, {accuracy.patched:.2%} marked, on {result.images:,} images")
    if result.claim:
        tensors = {True: "are exactly", False: "differ from", None: "were not compared with"}[result.claim.same_tensors]
        yield row("claim", f"the key opens it; the suspect's tensors {tensors} the claimed ones")
    yield row("report", result.report or "none; add --report FILE.html for a page to hand on")
    if result.verdict == "owned":
        yield "This is evidence only if the key was fixed, by a dated claim, before its holder saw the suspect."
    elif result.verdict == "no-evidence":
        yield "That does not rule out a copy: further training can remove a mark."
