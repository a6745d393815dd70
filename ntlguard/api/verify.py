"""Decide whether a suspect is a copy of a marked model."""

from collections.abc import Sequence

from ntlguard.core.errors import InputError, require_choice, require_range
from ntlguard.core.files import PathLike, as_path, optional_path
from ntlguard.core.limits import MAX_QUERIES
from ntlguard.core.memory import reporting_memory
from ntlguard.models.description import Channels, Classes, Description, describe
from ntlguard.ownership.evidence import TESTS
from ntlguard.ownership.suspects.function import Function
from ntlguard.ownership.verification import Inquiry, verify_answers, verify_suspect
from ntlguard.report.destination import Destination
from ntlguard.report.verification import verify_page
from ntlguard.results.verification import VerifyResult
from ntlguard.runtime import pick_device


@reporting_memory()
def verify(
    model: PathLike | Function | None = None,
    *,
    key: PathLike | None = None,
    data: PathLike | None = None,
    claim: PathLike | None = None,
    device: str = "auto",
    challenge: PathLike | None = None,
    answers: PathLike | None = None,
    backbone: str | None = None,
    size: int | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
    report: PathLike | None = None,
    force: bool = False,
    evidence: str | Sequence[str] = (),
    max_queries: int | None = None,
    rival: PathLike | None = None,
) -> VerifyResult:
    """Test a suspect for each kind of evidence that it allows, and give one verdict.

    Args:
        model: The suspect: a safetensors, PyTorch or ONNX file, a folder, or a callable. A function gets a uint8 array,
            N x H x W x 3, and a `torch.nn.Module` gets N x 3 x H x W floats from 0 to 1. For each image it returns
            a label, a row of scores, or None to decline.
        key: Your ownership key, in its private folder. None: the one in the private folder beside the model.
        data: Where the test's images come from. None: what the private folder records or holds.
        claim: A public claim, which the key must open first.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        challenge: In place of `model`, the folder that `challenge` wrote.
        answers: The suspect's answers to that challenge, as a CSV file.
        backbone: The architecture of weights that have no metadata. None: that of the key's model.
        size: The side of that model's input, in pixels.
        mean: That model's mean: one value or three, for pixels from 0 to 1.
        std: Its standard deviation, likewise.
        crop: The share of the side that its centre crop keeps, such as 0.875.
        interpolation: How it resizes: `bilinear` or `bicubic`.
        classes: Its class names in order, or a file of them.
        report: Where the web page goes. None: into the private folder, if there is one.
        force: Replace an existing `report`.
        evidence: Test only these kinds: `weights`, `scores` or `patches`.
        max_queries: Show the suspect at most this many images. A test that needs more is skipped.
        rival: The private folder of somebody else who claims the suspect, to learn whose mark came first.

    Returns:
        The verdict (`owned`, `no-evidence` or `inconclusive`), with its reason, its p-value and a row for
        each kind of evidence.

    Example:
        >>> found = ntlguard.verify("suspect.onnx", key="model.private/key.json")
        >>> print(found.verdict, found.p_value)
    """
    flags = describe(
        backbone=backbone, size=size, mean=mean, std=std, crop=crop, interpolation=interpolation, classes=classes
    )
    key_path, claim_path = optional_path(key), optional_path(claim)
    kinds = [evidence] if isinstance(evidence, str) else list(evidence)
    for kind in kinds:
        require_choice("--evidence", kind, TESTS)
    require_range("--max-queries", max_queries, 1, MAX_QUERIES, "the most images to show the suspect")
    page = Destination.checked("verify", report, force=force)
    if challenge is None and answers is None and model is not None:
        asked = Inquiry(
            suspect=model if callable(model) else as_path(model),
            described=flags,
            key=key_path,
            data=data,
            claim=claim_path,
            device=pick_device(device),
            evidence=kinds,
            max_queries=max_queries,
            rival=optional_path(rival),
        )
        found = verify_suspect(asked)
    elif model is not None or challenge is None or answers is None:
        raise InputError(
            "verify: it takes one suspect.", "Give either MODEL, or both --challenge DIR and --answers CSV."
        )
    elif (
        data is not None
        or set(kinds) - {"patches"}
        or max_queries
        or rival
        or flags != Description(classes=flags.classes)
    ):
        raise InputError(
            "--challenge: its queries are fixed already.", "Add only --answers, --classes, --key or --claim."
        )
    else:
        found = verify_answers(as_path(challenge), as_path(answers), flags.classes, key_path, claim_path)
    file = page.write(lambda: verify_page(found.result, found.findings, found.facts), found.home)
    return found.result.model_copy(update={"report": file})
