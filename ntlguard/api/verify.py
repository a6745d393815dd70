"""Decide whether a suspect is a copy of a marked model."""

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path, optional_path
from ntlguard.core.memory import reporting_memory
from ntlguard.models.description import Channels, Classes, Description, describe
from ntlguard.ownership.suspects.function import Function
from ntlguard.ownership.verification import verify_answers, verify_suspect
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
) -> VerifyResult:
    """Test whether a suspect carries a key's marks.

    Args:
        model: The suspect: a .safetensors or .onnx file, a timm folder, or a callable. A function gets a uint8 array,
            N x H x W x 3, and a `torch.nn.Module` gets N x 3 x H x W floats from 0 to 1. For each image it returns
            a label, a row of scores, or None to decline.
        key: Your ownership key. None: the one in the private folder beside the model.
        data: Where the test's images come from. None: the training data that the private folder records.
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

    Returns:
        The verdict (`owned`, `no-evidence` or `inconclusive`), with its reason and its p-value.

    Example:
        >>> found = ntlguard.verify("suspect.onnx", key="model.private/key.json")
        >>> print(found.verdict, found.p_value)
    """
    flags = describe(
        backbone=backbone, size=size, mean=mean, std=std, crop=crop, interpolation=interpolation, classes=classes
    )
    key_path, claim_path = optional_path(key), optional_path(claim)
    page = Destination.checked("verify", report, force=force)
    if challenge is None and answers is None and model is not None:
        given = model if callable(model) else as_path(model)
        found = verify_suspect(given, flags, key_path, data, claim_path, pick_device(device))
    elif model is not None or challenge is None or answers is None:
        raise InputError(
            "verify: it takes one suspect.", "Give either MODEL, or both --challenge DIR and --answers CSV."
        )
    elif data is not None or flags != Description(classes=flags.classes):
        raise InputError(
            "--challenge: its queries are fixed already.", "Add only --answers, --classes, --key or --claim."
        )
    else:
        found = verify_answers(as_path(challenge), as_path(answers), flags.classes, key_path, claim_path)
    file = page.write(lambda: verify_page(found.result, found.evidence, found.facts), found.home)
    return found.result.model_copy(update={"report": file})
