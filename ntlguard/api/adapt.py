"""Extend a model from labelled source domains to a target domain."""

from collections.abc import Sequence

import numpy as np

from ntlguard.api.failures import reporting_memory
from ntlguard.api.plan import Plan, new_student
from ntlguard.api.request import Adapting, Options, Request
from ntlguard.api.run import Finished, run_training
from ntlguard.augment.pixels import prepare
from ntlguard.core.errors import InputError, require_range
from ntlguard.core.files import PathLike, one_or_more
from ntlguard.core.limits import MAX_SOUP, MAX_SOURCES
from ntlguard.core.progress import note
from ntlguard.core.results import AdaptAccuracy, AdaptResult, Divergence
from ntlguard.data.dataset import UNLABELLED, Dataset
from ntlguard.methods import ADAPTERS
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import Channels, Classes, describe
from ntlguard.models.evaluation import Predictor, accuracy
from ntlguard.runtime import Runtime
from ntlguard.tasks.adaptation import AdaptationTask
from ntlguard.tasks.domain_gap import proxy_divergence, standalone_accuracy


@reporting_memory()
def adapt(
    source: PathLike | Sequence[PathLike],
    *,
    target: PathLike,
    target_labels: bool = False,
    direction: PathLike = "target",
    soup: int | None = None,
    shared_support: float | None = None,
    method: str | None = None,
    backbone: str | None = None,
    pretrained: bool | None = None,
    size: int | None = None,
    steps: int | None = None,
    recipe: str = "fast",
    config: PathLike | None = None,
    seed: int | None = None,
    device: str = "auto",
    out: PathLike = "adapted.safetensors",
    force: bool = False,
    resume: bool = False,
    init: PathLike | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
) -> AdaptResult:
    """Train an unprotected model for `target`, whose training labels are read only with `target_labels`.

    The arguments are the flags of `ntlguard adapt`; None leaves a choice to the config file or the recipe.
    """
    sources = one_or_more(source)
    if not 1 <= len(sources) <= MAX_SOURCES:
        raise InputError(f"--source: given {len(sources)} times. Give from 1 to {MAX_SOURCES} labelled domains.")
    require_range("--soup", soup, 1, MAX_SOUP, "the number of models to average")
    if shared_support is not None and not 0 < shared_support <= 1:
        raise InputError(f"--shared-support: {shared_support:g} is out of range. Give a share over 0, such as 0.7.")
    chosen = {"soup": soup, "shared_support": shared_support}
    adapting = Adapting(more_sources=sources[1:], target_labels=target_labels, direction=direction)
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
        sections={"adaptation": {name: value for name, value in chosen.items() if value is not None}},
    )
    standalone: dict[str, float] = {}

    def task(plan: Plan, runtime: Runtime) -> AdaptationTask:
        anchor = plan.anchor
        if anchor is None:
            standalone.update(_standalone(plan, runtime))
            anchor = int(np.argmax(list(standalone.values())))
        use_target = target_labels or ADAPTERS[plan.settings.method].aligns
        return AdaptationTask(plan.domains, anchor, plan.settings, runtime.device, use_target=use_target)

    def judge(done: AdaptationTask, run: Finished) -> AdaptResult:
        return _result(done, run, standalone, target_labels=target_labels)

    return run_training(Request(source=sources[0], target=target, adapting=adapting), options, task, judge, AdaptResult)


def _standalone(plan: Plan, runtime: Runtime) -> dict[str, float]:
    start, found = new_student(plan), {}
    for domain in plan.domains:
        found[domain.name] = standalone_accuracy(start, domain, plan.settings, runtime)
        note(f"Alone, {domain.name} gives {found[domain.name]:.1%} on validation images.")
    return found


def _result(task: AdaptationTask, run: Finished, standalone: dict[str, float], *, target_labels: bool) -> AdaptResult:
    settings, (*sources, target) = run.plan.settings, run.plan.domains

    def score(model: Predictor, domain: Dataset) -> float:
        test = prepare(domain.test.take(np.flatnonzero(domain.test.labels != UNLABELLED)), settings.size)
        return accuracy(model(test.images), test.labels)

    scored = (target.test.labels != UNLABELLED).any()
    assert isinstance(run.baseline, Classifier)
    before, after = (proxy_divergence(model, sources, target, run.device) for model in (run.baseline, run.model))
    return AdaptResult(
        model=run.workspace.model,
        private=run.workspace.private,
        method=settings.method,
        backbone=settings.backbone,
        size=settings.size,
        target=target.name,
        target_labels=target_labels,
        direction=run.plan.domains[task.anchor].name if settings.method == "nci" else None,
        standalone=standalone,
        soup=settings.adaptation.soup,
        accuracy=AdaptAccuracy(
            target=score(run.subjects.model, target) if scored else None,
            before=score(run.subjects.baseline, target) if scored else None,
            sources={source.name: score(run.subjects.model, source) for source in sources},
        ),
        divergence=Divergence(before=before, after=after),
        seconds=run.seconds,
    )
