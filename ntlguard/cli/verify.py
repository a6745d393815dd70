"""`ntlguard verify`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import ntlguard
from ntlguard.cli import described
from ntlguard.cli.common import Data, Device, Json, Report, TsaRoot, row, run

if TYPE_CHECKING:
    from ntlguard.results.verification import EvidenceRow


def verify(
    model: Annotated[
        str | None,
        Argument(
            metavar="MODEL",
            help="The suspect: a safetensors, PyTorch or ONNX file, a folder, a Hub id, a URL or a bundle.",
        ),
    ] = None,
    key: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="Your key, - for standard input, or a folder of releases. Default: the one beside MODEL.",
        ),
    ] = None,
    data: Data = None,
    claim: Annotated[str | None, Option(metavar="FILE", help="Check that the key opens this public claim.")] = None,
    tsa_root: TsaRoot = None,
    evidence: Annotated[
        list[str] | None, Option(metavar="KIND", help="Test only weights, scores or patches. May be repeated.")
    ] = None,
    max_queries: Annotated[
        int | None, Option(metavar="N", help="Show the suspect at most N images, or send at most N requests.")
    ] = None,
    rival: Annotated[
        str | None, Option(metavar="PRIVATE", help="Another claimant's private folder: whose mark came first?")
    ] = None,
    challenge: Annotated[str | None, Option(metavar="DIR", help="In place of MODEL: a challenge's folder.")] = None,
    answers: Annotated[str | None, Option(metavar="CSV", help="The suspect's answers to that challenge.")] = None,
    backbone: described.Backbone = None,
    weights: described.Weights = None,
    size: described.Size = None,
    mean: described.Mean = None,
    std: described.Std = None,
    crop: described.Crop = None,
    interpolation: described.Interpolation = None,
    classes: described.Classes = None,
    send: Annotated[
        str | None, Option(metavar="FORM", help="How a URL gets each image: bytes (the default), multipart or json.")
    ] = None,
    send_field: Annotated[
        str | None, Option(metavar="NAME", help="The field for it, as in instances.0.b64. Default: file or image.")
    ] = None,
    reply_field: Annotated[
        str | None, Option(metavar="NAME", help="Where its reply has the answer, as in result.label.")
    ] = None,
    header: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A header, as in 'X-Api-Key: {token}'. May be repeated.")
    ] = None,
    token_env: Annotated[
        str | None, Option(metavar="NAME", help="The variable that holds its token. Default: NTLGUARD_TOKEN.")
    ] = None,
    rate: Annotated[float | None, Option(metavar="N", help="The most requests per second. Default: 10.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="The longest wait for one reply. Default: 30.")
    ] = None,
    device: Device = "auto",
    report: Report = None,
    bundle: Annotated[
        str | None, Option(metavar="FILE", help="Write a .zip of the test for an outside expert. It shows the marks.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing --report or --bundle.")] = False,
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
            weights=weights,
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
            send=send,
            send_field=send_field,
            reply_field=reply_field,
            headers=header,
            token_env=token_env,
            rate=rate,
            timeout=timeout,
            bundle=bundle,
            tsa_root=tsa_root,
        ),
        describe,
        as_json=as_json,
    )


def describe(result: "ntlguard.VerifyResult") -> Iterator[str]:
    from ntlguard.report.verification import about_tensors, about_the_date, rests_on

    yield f"Verdict: {result.verdict}"
    yield result.reason
    yield ""
    yield from (row(it.kind, _finding(it, result.effect)) for it in result.evidence)
    yield ""
    if result.release:
        yield row("release", f"{result.release.claim}, in {result.release.private}")
    yield from _leaks(result)
    if result.suspect_sha256:
        yield row("SHA-256", result.suspect_sha256)
    if result.coverage is not None:
        yield row("coverage", f"{result.coverage:.0%} of the marked weights had a counterpart to compare")
    if result.rests_on:
        yield row("rests on", rests_on(result))
    if result.asked:
        yield row("queries", f"{result.asked:,}" + (f", {result.missing:,} unanswered" if result.missing else ""))
    if result.requests is not None:
        yield row("requests", f"{result.requests:,} in this run")
    if result.fed_as:
        yield row("fed as", result.fed_as + (f"  (p allows for {result.ways} ways)" if result.ways > 1 else ""))
    if accuracy := result.accuracy:
        yield row("accuracy", f"{accuracy.clean:.2%} clean, {accuracy.patched:.2%} marked, on {result.images:,} images")
    if claim := result.claim:
        yield row("claim", f"the key opens it; {about_tensors(result)}")
        yield from [row("owner", claim.owner)] if claim.owner else ()
    if result.verdict == "owned" or (claim and claim.timestamp):
        yield row("dated", about_the_date(result))
    if result.rival:
        yield row("rival", result.rival.reason)
    yield from (row("warning", warning) for warning in result.warnings)
    yield row("report", result.report or "none; add --report FILE.html for a page to hand on")
    if result.replayed:
        yield "That the bundle's tensors and answers are the suspect's rests on the word of whoever made it."
    elif result.bundle:
        yield row("bundle", result.bundle)
        yield "The bundle holds no key, but its queries give away the marks. To check it, an expert also needs the"
        yield "private folder, whose holder can remove the marks and make any customer's copy."
    if result.leaked_by:
        yield "You can make any copy, so this tells you who leaked, and does not by itself prove it to a court."
    proofs = {it.kind for it in result.evidence if it.verdict == "owned"}
    if result.verdict == "owned" and "weights" not in proofs:
        yield "This is evidence only if the key was fixed, by a dated claim, before its holder saw the suspect."
    elif result.verdict == "owned" and not result.rival:
        yield "If somebody else claims it too, --rival shows whose mark came first."
    elif result.verdict == "no-evidence" and not result.matches_unmarked:
        yield "That does not rule out a copy: each kind of evidence can be removed."


def _leaks(result: "ntlguard.VerifyResult") -> Iterator[str]:
    from ntlguard.report.verification import p_is

    among = f"{result.customers:,} customer{'s' * (result.customers > 1)}"
    for it in result.leaked_by:
        yield row("leaked by", f"{it.customer}  (by its {it.kind}: {p_is(it.log10_p)}, allowing for {among})")
    if result.customers and not result.leaked_by:
        yield row("leaked by", f"nobody is named, of {among}. That clears none of them")
    if result.verdict == "owned" and result.release and not result.customers:
        yield row("customers", "no ledger lists any for this release")


def _finding(found: "EvidenceRow", effect: float | None) -> str:
    from ntlguard.ownership.evidence import TESTS
    from ntlguard.report.verification import p_is

    if found.log10_p is None:
        return f"{'skipped':<14}{found.skipped}"
    figure = f"effect {effect:.2f}" if found.z is None else f"z = {found.z:z.1f}"
    return f"{found.verdict:<14}{p_is(found.log10_p)}, {figure}  (owned needs {TESTS[found.kind].rule})"
