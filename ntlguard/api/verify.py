"""Decide whether a suspect is a copy of a marked model."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ntlguard.core.errors import InputError, require_choice, require_range
from ntlguard.core.files import PathLike, as_path, optional_path
from ntlguard.core.limits import MAX_QUERIES
from ntlguard.core.memory import reporting_memory
from ntlguard.keys.key import remembering_piped_keys
from ntlguard.models.code import Backbone
from ntlguard.models.description import Channels, Classes, Description, Size, describe
from ntlguard.models.io.locate import locate_model
from ntlguard.ownership.bundle.format import is_bundle
from ntlguard.ownership.bundle.recorder import recording
from ntlguard.ownership.bundle.replay import verify_bundle
from ntlguard.ownership.challenge.verdict import verify_answers
from ntlguard.ownership.evidence import TESTS
from ntlguard.ownership.search import verify_suspect
from ntlguard.ownership.service.request import Headers, Service, is_url
from ntlguard.ownership.suspects.function import Function
from ntlguard.ownership.timestamps import Roots
from ntlguard.ownership.verification import Inquiry
from ntlguard.report.destination import Destination
from ntlguard.report.page import render
from ntlguard.report.verification import verify_page
from ntlguard.results.verification import VerifyResult
from ntlguard.runtime import pick_device


@reporting_memory()
@remembering_piped_keys()
def verify(
    model: PathLike | Function | None = None,
    *,
    key: PathLike | None = None,
    data: PathLike | None = None,
    claim: PathLike | None = None,
    device: str = "auto",
    challenge: PathLike | None = None,
    answers: PathLike | None = None,
    backbone: Backbone | None = None,
    size: Size | None = None,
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
    weights: str | None = None,
    send: str | None = None,
    send_field: str | None = None,
    reply_field: str | None = None,
    headers: Headers | None = None,
    token_env: str | None = None,
    rate: float | None = None,
    timeout: float | None = None,
    bundle: PathLike | None = None,
    tsa_root: PathLike | None = None,
) -> VerifyResult:
    """Test a suspect for each kind of evidence that it allows, and give one verdict.

    Args:
        model: The suspect: a safetensors, PyTorch or ONNX file, a folder, a Hub id, a service's URL, a bundle, or a
            callable. A function gets a uint8 array, N x H x W x 3. A `torch.nn.Module` gets N x 3 x H x W floats
            from 0 to 1, or normalised ones if it has your model's layers. For each image it returns a label, a row of
            scores, labels with their scores, or None to decline.
        key: Your ownership key, its private folder, or a folder above several, whose releases are all tried.
            `-` is standard input. None: the one in the private folder beside the model.
        data: Where the test's images come from. None: those that the private folder holds.
        claim: A public claim, which the key must open first.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        challenge: In place of `model`, the folder that `challenge` wrote.
        answers: The suspect's answers to that challenge, as a CSV file.
        backbone: The architecture of weights that have no metadata, or the code that builds it. None: that of the
            key's model, unless that is code.
        size: The side of that model's input in pixels, or its height and width.
        mean: That model's mean: one value or three, for pixels from 0 to 1.
        std: Its standard deviation, likewise.
        crop: The share of the side that its centre crop keeps, such as 0.875.
        interpolation: How it resizes: `bilinear`, `bicubic` or `nearest`.
        classes: Its class names in order, or a file of them.
        report: Where the web page goes. None: into the private folder, if there is one.
        force: Replace an existing `report` or `bundle`.
        evidence: Test only these kinds: `weights`, `scores` or `patches`.
        max_queries: Show the suspect at most this many images. A test that needs more is skipped. For a service it
            also caps the requests, repeats included.
        rival: The private folder of somebody else who claims the suspect, to learn whose mark came first.
        weights: Which of a checkpoint's sets of weights to take, such as `state_dict_ema`.
        send: How a service gets each image: `bytes` (the default), `multipart`, or `json` in base64.
        send_field: The field that holds it, such as `instances.0.b64`. None: `file` or `image`.
        reply_field: The field of the reply that holds the answer, such as `result.label`. None: a usual one.
        headers: Further headers. In these and in the address, `{token}` stands for the token.
        token_env: The environment variable that holds the token. None: `NTLGUARD_TOKEN`, if it is set.
        rate: The most requests per second. None: 10, or no limit on loopback.
        timeout: The most seconds for one reply. None: 30.
        bundle: Write a zip archive for an outside expert. It holds no key, but its queries give away the marks.
        tsa_root: The root certificate of the authority that dated `claim`.

    Returns:
        The verdict (`owned`, `no-evidence` or `inconclusive`), with its reason, its p-value, a row for
        each kind of evidence, and the customers whose copies leaked.

    Example:
        >>> found = ntlguard.verify("suspect.onnx", key="model.private/key.json")
        >>> print(found.verdict, found.p_value)
    """
    flags = describe(
        backbone=backbone,
        weights=weights,
        size=size,
        mean=mean,
        std=std,
        crop=crop,
        interpolation=interpolation,
        classes=classes,
    )
    kinds = [evidence] if isinstance(evidence, str) else list(evidence)
    for kind in kinds:
        require_choice("--evidence", kind, TESTS)
    require_range("--max-queries", max_queries, 1, MAX_QUERIES, "the most images to show the suspect")
    page = Destination.checked("verify", report, force=force)
    asking: dict[str, Any] = {
        "send": send,
        "send_field": send_field,
        "reply_field": reply_field,
        "headers": headers or None,
        "token_env": token_env,
        "rate": rate,
        "timeout": timeout,
    }
    service = Service.of(str(model), **asking) if is_url(model) else None
    if not service and (given := [name for name, value in asking.items() if value is not None]):
        flag = given[0].replace("_", "-").removesuffix("s")
        raise InputError(
            f"--{flag}: it applies only to a service.", "Give the suspect as https://HOST/PATH, or drop it."
        )
    if (model is None) == (challenge is None) or (challenge is None) != (answers is None):
        raise InputError(
            "verify: it takes one suspect.", "Give either MODEL, or both --challenge DIR and --answers CSV."
        )
    is_described = flags != Description(classes=flags.classes)
    if model is None and (data is not None or set(kinds) - {"patches"} or max_queries or rival or is_described):
        raise InputError(
            "--challenge: its queries are fixed already.", "Add only --answers, --classes, --key, --claim or --bundle."
        )
    suspect = service or (model if model is None or callable(model) else locate_model(model))
    with recording(optional_path(bundle), force=force) as recorder:
        asked = Inquiry(
            described=flags,
            key=optional_path(key),
            data=data,
            claim=optional_path(claim),
            device=pick_device(device),
            evidence=kinds,
            max_queries=max_queries,
            rival=optional_path(rival),
            roots=None if tsa_root is None else Roots.read(as_path(tsa_root)),
            recorder=recorder,
        )
        if suspect is None:
            assert challenge is not None and answers is not None
            found = verify_answers(as_path(challenge), as_path(answers), asked)
        elif isinstance(suspect, Path) and is_bundle(suspect):
            found = verify_bundle(suspect, asked)
        else:
            found = verify_suspect(suspect, asked)
        shown = cache(lambda: verify_page(found.result, found.findings, found.facts))
        result = recorder.finish(found.result, render(shown())) if recorder else found.result
    return result.model_copy(update={"report": page.write(shown, found.vault)})
