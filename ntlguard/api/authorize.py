"""Train a model that works only for those who hold its key."""

from collections.abc import Sequence

from ntlguard.api.failures import reporting_memory
from ntlguard.api.plan import Plan
from ntlguard.api.request import Options, Request
from ntlguard.api.run import Finished, run_training
from ntlguard.core.files import PathLike, as_path, one_or_more
from ntlguard.core.results import AuthorizeResult
from ntlguard.models.description import Channels, Classes, describe
from ntlguard.runtime import Runtime
from ntlguard.tasks.authorization import AuthorizationTask


@reporting_memory()
def authorize(
    domain: PathLike,
    *,
    patch: int | None = None,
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
    out: PathLike = "authorized.safetensors",
    key: PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    init: PathLike | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
) -> AuthorizeResult:
    """Train a model that works on images of `domain` under the key's stamp, and fails without it.

    The arguments are the flags of `ntlguard authorize`; None leaves a choice to the key, the config file or the
    recipe. A lock that did not take is still saved, and its result has `took` False.
    """
    request = Request(
        source=domain, lock=True, against=one_or_more(against), patch=patch, key=None if key is None else as_path(key)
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
    return run_training(request, options, _task, _judge, AuthorizeResult)


def _task(plan: Plan, runtime: Runtime) -> AuthorizationTask:
    assert plan.key is not None
    return AuthorizationTask(plan.source, plan.key, plan.settings, runtime.device)


def _judge(task: AuthorizationTask, run: Finished) -> AuthorizeResult:
    assert run.key is not None
    settings = run.plan.settings
    measured, checks = task.assess_lock(run.subjects)
    handling = task.under_handling(run.subjects.model)
    against = {name: task.matrix_row(domain, run.subjects) for name, domain in run.plan.against.items()}
    return AuthorizeResult(
        model=run.workspace.model,
        key=run.key,
        private=run.workspace.private,
        domain=run.plan.source.name,
        method=settings.method,
        backbone=settings.backbone,
        size=settings.size,
        patch=task.key.patch,
        seconds=run.seconds,
        accuracy=measured,
        against=against,
        handling=handling,
        took=all(check.passed for check in checks),
        checks=checks,
    )
