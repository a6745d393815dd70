"""Make any model provably yours, with no training."""

from torch import nn

from ntlguard.core.files import PathLike, as_path, optional_path
from ntlguard.core.memory import reporting_memory
from ntlguard.keys.key import remembering_piped_keys
from ntlguard.models.code import Backbone
from ntlguard.models.description import Channels, Classes, Size, describe
from ntlguard.models.io.locate import ModelLike, locate_model
from ntlguard.pipeline.marking.plan import MarkRequest
from ntlguard.pipeline.marking.run import run_marking
from ntlguard.results.marking import MarkResult
from ntlguard.runtime import pick_device


@reporting_memory()
@remembering_piped_keys()
def mark(
    model: ModelLike,
    *,
    data: PathLike | None = None,
    key: PathLike | None = None,
    owner: str | None = None,
    budget: float | None = None,
    out: PathLike | None = None,
    lock_key: PathLike | None = None,
    backbone: Backbone | None = None,
    size: Size | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
    device: str = "auto",
    force: bool = False,
    weights: str | None = None,
) -> MarkResult:
    """Add secret noise to a copy of a model, by which `verify` recognises its weights or its scores.

    Args:
        model: A safetensors, PyTorch or ONNX file of any architecture, a folder with one, a Hub id, or a
            `torch.nn.Module`. It is only read.
        data: Images of its domain, with or without labels. They add the `scores` evidence, and measure the cost.
        key: Mark with this ownership key, and not with a new one.
        owner: A name for the public claim.
        budget: The share of the model's answers on `data` that may change. None: 0.005.
        out: The marked model, in the same form. Its claim and private folder go beside it. None: `marked`, with the
            form's suffix.
        lock_key: The authorization key of a locked model that lies apart from its private folder.
        backbone: The architecture of weights that have no metadata, or the code that builds it, for `data`.
        size: The side of that model's input in pixels, or its height and width.
        mean: That model's mean: one value or three, for pixels from 0 to 1.
        std: Its standard deviation, likewise.
        crop: The share of the side that its centre crop keeps, such as 0.875.
        interpolation: How it resizes: `bilinear`, `bicubic` or `nearest`.
        classes: Its class names in order, or a file of them.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        force: Replace an existing `out`. Its key is reused.
        weights: Which of a checkpoint's sets of weights to take, such as `state_dict_ema`.

    Returns:
        The files, the kinds of evidence that were added, and the share of answers that changed.

    Example:
        >>> made = ntlguard.mark("model.safetensors", data="photos/", owner="Example Ltd")
        >>> print(made.evidence, made.changed_answers)
    """
    found = locate_model(model)
    request = MarkRequest(
        model=found,
        data=data,
        key=optional_path(key),
        lock_key=optional_path(lock_key),
        owner=owner,
        budget=budget,
        out=optional_path(out),
        described=describe(
            backbone=backbone,
            weights=weights,
            size=size,
            mean=mean,
            std=std,
            crop=crop,
            interpolation=interpolation,
            classes=classes,
        ),
        device=pick_device(device),
        force=force,
        must_run=isinstance(model, nn.Module) or found != as_path(model),
    )
    return run_marking(request)
