"""Train a model that works only for those who hold its key."""

from collections.abc import Sequence
from typing import cast

from ntlguard.core.files import PathLike, one_or_more, optional_path
from ntlguard.core.memory import reporting_memory
from ntlguard.keys.key import remembering_piped_keys
from ntlguard.models.code import Backbone
from ntlguard.models.description import Channels, Classes, describe
from ntlguard.models.io.locate import ModelLike
from ntlguard.pipeline.dry_run import plans_too
from ntlguard.pipeline.request import Options, Request
from ntlguard.pipeline.run import run_training
from ntlguard.protections.lock import Lock
from ntlguard.results.training import AuthorizeResult


@plans_too
@reporting_memory()
@remembering_piped_keys()
def authorize(
    domain: PathLike,
    *,
    patch: int | None = None,
    against: PathLike | Sequence[PathLike] = (),
    method: str | None = None,
    backbone: Backbone | None = None,
    pretrained: bool | None = None,
    size: int | None = None,
    steps: int | None = None,
    recipe: str = "fast",
    config: PathLike | None = None,
    seed: int | None = None,
    device: str = "auto",
    out: PathLike = "authorized.safetensors",
    key: PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    init: ModelLike | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
    drop_protection: bool = False,
    weights: str | None = None,
    dry_run: bool = False,
) -> AuthorizeResult:
    """Train a model that works on images under its key's stamp, and fails without it.

    Args:
        domain: What the model should work on: a data set's name, a folder, or a zip, CSV, Parquet or .npz file.
        patch: The stamp's strength, from 1 to 255. None: the key's, or else 20.
        against: Other domains to report on. They have no effect on training.
        method: `hntl` (the default), `supervised` for no protection, or a rival.
        backbone: `compact`, `vgg11`, `vgg13`, `vgg19`, `timm:NAME`, `torchvision:NAME`, `py:FILE.py:FUNCTION`, or a
            function that returns a network. None: by the data.
        pretrained: Whether to start from the backbone's published weights. None: yes.
        size: The side of the model's input, in pixels. None: by the data.
        steps: A cap on each phase's steps.
        recipe: `fast` or `paper`.
        config: A YAML file of settings. It beats the recipe, and the other arguments beat it.
        seed: Seeds training, and never a key.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        out: The model's file, or a folder for a timm or transformers `init`.
            Its private folder goes beside it.
        key: Lock with this key, and not with a new one.
        force: Replace an existing model.
        resume: Go on from where the same call was stopped.
        init: Your own model to start from. A file, a timm or transformers folder, a Hub id, or a `torch.nn.Module`.
        mean: That model's mean: one value or three, for pixels from 0 to 1.
        std: Its standard deviation, likewise.
        crop: The share of the side that its centre crop keeps, such as 0.875.
        interpolation: How it resizes: `bilinear`, `bicubic` or `nearest`.
        classes: Its class names in order, or a file of them.
        drop_protection: Go ahead even if this run removes a protection that `init` has.
        weights: Which of a checkpoint's sets of weights to take, such as `state_dict_ema`.
        dry_run: Write nothing. Return the plan as a `DryRunResult`, with its time and memory from a few steps.

    Returns:
        The files, accuracies and checks. A lock that did not take is still saved, and has `took` False.

    Example:
        >>> run = ntlguard.authorize("mnist")
        >>> model = ntlguard.load(run.model, key=run.key)
    """
    request = Request(protection=Lock, source=domain, against=one_or_more(against), patch=patch, key=optional_path(key))
    described = describe(
        backbone=backbone, weights=weights, mean=mean, std=std, crop=crop, interpolation=interpolation, classes=classes
    )
    options = Options(
        method=method,
        backbone=described.backbone,
        pretrained=pretrained,
        size=size,
        steps=steps,
        recipe=recipe,
        config=config,
        seed=seed,
        device=device,
        out=out,
        force=force,
        resume=resume,
        dry_run=dry_run,
        init=init,
        drop_protection=drop_protection,
        described=described,
    )
    return cast(AuthorizeResult, run_training(request, options))
