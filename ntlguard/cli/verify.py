"""`ntlguard verify`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import ntlguard
from ntlguard.cli import described
from ntlguard.cli.common import Data, Device, Json, ReplaceReport, Report, row, run

if TYPE_CHECKING:
    from ntlguard.results.verification import EvidenceRow


def verify(
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="The suspect: a safetensors, PyTorch or ONNX file, or a folder.")
    ] = None,
    key: Annotated[
        str | None, Option(metavar="FILE", help="Your key. Default: the one in the private folder beside MODEL.")
    ] = None,
    data: Data = None,
    claim: Annotated[str | None, Option(metavar="FILE", help="Check that the key opens this public claim.")] = None,
    evidence: Annotated[
        list[str] | None, Option(metavar="KIND", help="Test only weights, scores or patches. May be repeated.")
    ] = None,
    max_queries: Annotated[int | None, Option(metavar="N", help="Show the suspect at most N images.")] = None,
    rival: Annotated[
        str | None, Option(metavar="PRIVATE", help="Another claimant's private folder: whose mark came first?")
    ] = None,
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
            evidence=evidence or (),
            max_queries=max_queries,
            rival=rival,
        ),
        describe,
        as_json=as_json,
    )


def describe(result: "ntlguard.VerifyResult") -> Iterator[str]:
    yield f"Verdict: {result.verdict}"
    yield result.reason
    yield ""
    yield from (row(it.kind, _finding(it, result.effect)) for it in result.evidence)
    yield ""
    if result.asked:
        yield row("queries", f"{result.asked:,}" + (f", {result.missing:,} unanswered" if result.missing else ""))
    if result.fed_as:
        yield row("fed as", result.fed_as + (f"  (p allows for {result.ways} ways)" if result.ways > 1 else ""))
    if accuracy := result.accuracy:
        yield row("accuracy", f"{accuracy.clean:.2%} clean, {accuracy.patched:.2%} marked, on {result.images:,} images")
    if claim := result.claim:
        tensors = {True: "are exactly", False: "differ from", None: "were not compared with"}[claim.same_tensors]
        yield row("claim", f"the key opens it; the suspect's tensors {tensors} the claimed ones")
        yield from [row("owner", claim.owner)] if claim.owner else ()
    if result.rival:
        yield row("rival", result.rival.reason)
    yield row("report", result.report or "none; add --report FILE.html for a page to hand on")
    proofs = {it.kind for it in result.evidence if it.verdict == "owned"}
    if result.verdict == "owned" and "weights" not in proofs:
        yield "This is evidence only if the key was fixed, by a dated claim, before its holder saw the suspect."
    elif result.verdict == "owned" and not result.rival:
        yield "If somebody else claims it too, --rival shows whose mark came first."
    elif result.verdict == "no-evidence":
        yield "That does not rule out a copy: each kind of evidence can be removed."


def _finding(found: "EvidenceRow", effect: float | None) -> str:
    from ntlguard.ownership.evidence import TESTS
    from ntlguard.report.verification import spelled

    if found.log10_p is None:
        return f"{'skipped':<14}{found.skipped}"
    figure = f"effect {effect:.2f}" if found.z is None else f"z = {found.z:z.1f}"
    return f"{found.verdict:<14}p = {spelled(found.log10_p)}, {figure}  (owned needs {TESTS[found.kind].rule})"
