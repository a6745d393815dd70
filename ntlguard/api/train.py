"""Train a marked or a restricted model."""

from collections.abc import Sequence

from ntlguard.api.failures import reporting_memory
from ntlguard.api.plan import Plan
from ntlguard.api.request import Options, Request
from ntlguard.api.run import Finished, run_training
from ntlguard.core.files import PathLike, as_path, one_or_more
from ntlguard.core.results import TrainResult
from ntlguard.models.description import Channels, Classes, describe
from ntlguard.runtime import Runtime
from ntlguard.tasks.base import Task
from ntlguard.tasks.ownership import OwnershipTask
from ntlguard.tasks.source_only import SourceOnlyTask
from ntlguard.tasks.target import TargetTask


@reporting_memory()
def train(
    source: PathLike,
    *,
    patch: int | None = None,
    pattern: str | None = None,
    target: PathLike | None = None,
    source_only: bool = False,
    against: PathLike | Sequence[PathLike] = (),
    method: str | None = None,
    backbone: str | None = None,
    pretrained: bool | None = None,
    size: int | None = None,
    steps: int | None = None,
    recipe: str = "fast",
    config: PathLike | None = None,
    seed: int | None = None,
    device: str = "auto",
    out: PathLike = "model.safetensors",
    key: PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    init: PathLike | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
) -> TrainResult:
    """Train on `source`, and mark the model (`patch` or `key`), or make it fail on `target` or on every other style.

    The arguments are the flags of `ntlguard train`; None leaves a choice to the config file or the recipe.
    A protection that did not take is still saved, and its result has `took` False.
    """
    request = Request(
        source=source,
        target=target,
        source_only=source_only,
        against=one_or_more(against),
        patch=patch,
        pattern=pattern,
        key=None if key is None else as_path(key),
    )
    options = Options(
        method=method,
        backbone=backbone,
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
        init=init,
        described=describe(mean=mean, std=std, crop=crop, interpolation=interpolation, classes=classes),
    )
    return train_as(request, options)


def train_as(request: Request, options: Options) -> TrainResult:
    return run_training(request, options, _task, _judge, TrainResult)


def _task(plan: Plan, runtime: Runtime) -> Task:
    if plan.key:
        return OwnershipTask(plan.source, plan.key, plan.settings, runtime.device)
    if plan.target:
        return TargetTask(plan.source, plan.target, plan.settings, runtime.device)
    return (SourceOnlyTask if plan.task == "source-only" else Task)(plan.source, plan.settings, runtime.device)


def _judge(task: Task, run: Finished) -> TrainResult:
    settings = run.plan.settings
    outcome = task.assess(run.subjects)
    against = {name: task.report_on(domain, run.subjects) for name, domain in run.plan.against.items()}
    return TrainResult(
        model=run.workspace.model,
        key=run.key,
        claim=run.claim,
        private=run.workspace.private,
        task=task.name,
        method=settings.method,
        backbone=settings.backbone,
        size=settings.size,
        seconds=run.seconds,
        accuracy=outcome.accuracy,
        took=None if outcome.accuracy.blocked is None else all(check.passed for check in outcome.checks),
        checks=outcome.checks,
        against=against,
    )
