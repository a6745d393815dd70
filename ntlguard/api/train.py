"""Train a marked or a restricted model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, one_or_more, optional_path
from ntlguard.core.memory import reporting_memory
from ntlguard.keys.key import remembering_piped_keys
from ntlguard.models.code import Backbone
from ntlguard.models.description import Channels, Classes, Size, describe
from ntlguard.models.io.locate import ModelLike
from ntlguard.pipeline.dry_run import plans_too
from ntlguard.pipeline.request import Options, Request
from ntlguard.pipeline.run import run_training
from ntlguard.protections.base import Protection
from ntlguard.protections.mark import Mark
from ntlguard.protections.source_only import SourceOnly
from ntlguard.protections.target import Target
from ntlguard.protections.unprotected import Unprotected
from ntlguard.results.training import TrainResult


@plans_too
@reporting_memory()
@remembering_piped_keys()
def train(
    source: PathLike,
    *,
    patch: int | None = None,
    pattern: str | None = None,
    target: PathLike | None = None,
    source_only: bool = False,
    against: PathLike | Sequence[PathLike] = (),
    method: str | None = None,
    backbone: Backbone | None = None,
    pretrained: bool | None = None,
    size: Size | None = None,
    steps: int | None = None,
    recipe: str = "fast",
    config: PathLike | None = None,
    seed: int | None = None,
    device: str = "auto",
    out: PathLike = "model.safetensors",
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
    patches_only: bool = False,
    dry_run: bool = False,
) -> TrainResult:
    """Train a model on `source`, and mark it or restrict it to its own domain.

    Args:
        source: What the model should work on: a data set's name, a folder, or a zip, CSV, Parquet or .npz file.
            With `init` it needs no labels.
        patch: Mark the model, with patches of this strength, from 1 to 255. 20 is usual.
        pattern: `keyed`, which is secret and the default, or the paper's public `grid`.
        target: Make the model fail on this data instead.
        source_only: Make it fail on other styles instead, without seeing any.
        against: Other domains to report on. They have no effect on training.
        method: `hntl` (the default), `supervised` for no protection, or a rival.
        backbone: `compact`, `vgg11`, `vgg13`, `vgg19`, `timm:NAME`, `torchvision:NAME`, `py:FILE.py:FUNCTION`, or a
            function that returns a network. None: by the data.
        pretrained: Whether to start from the backbone's published weights. None: yes.
        size: The side of the model's input, in pixels. None: by the data. With `init`, also its height and width.
        steps: A cap on each phase's steps.
        recipe: `fast` or `paper`.
        config: A YAML file of settings. It beats the recipe, and the other arguments beat it.
        seed: Seeds training, and never a key.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        out: The model's file, or a folder for a timm or transformers `init`.
            Its private folder goes beside it.
        key: Mark with this key, and not with a new one.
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
        patches_only: With `patch`, leave out the `weights` and `scores` evidence that `mark` adds.
        dry_run: Write nothing. Return the plan as a `DryRunResult`, with its time and memory from a few steps.

    Returns:
        The files, accuracies and checks. A protection that did not take is still saved, and has `took` False.

    Example:
        >>> run = ntlguard.train("mnist", patch=20)
        >>> print(run.took, run.accuracy.allowed, run.claim)
    """
    protection: type[Protection] = Unprotected if patch is None and key is None else Mark
    if source_only or target is not None:
        protection = SourceOnly if source_only else Target
    request = Request(
        protection=protection,
        source=source,
        target=target,
        against=one_or_more(against),
        patch=patch,
        pattern=pattern,
        key=optional_path(key),
        patches_only=patches_only,
    )
    described = describe(
        backbone=backbone, weights=weights, mean=mean, std=std, crop=crop, interpolation=interpolation, classes=classes
    )
    side = describe(size=size).size
    if isinstance(side, tuple):
        if init is None:
            raise InputError("--size: only an --init model can have an input that is not square.", "Give one side.")
        described, side = replace(described, size=side), None
    options = Options(
        method=method,
        backbone=described.backbone,
        pretrained=pretrained,
        size=side,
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
    return cast(TrainResult, run_training(request, options))
