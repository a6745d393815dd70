"""The course of a training run, which `train` and `authorize` share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from ntlguard.api.outputs import keep_key, require_outputs_free, save_model, save_record
from ntlguard.api.plan import Plan, Request, make_plan
from ntlguard.core.errors import require_range
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.limits import MAX_SEED, MAX_STEPS
from ntlguard.core.progress import note
from ntlguard.core.recipes import load_recipe
from ntlguard.core.results import AuthorizeResult, TrainResult
from ntlguard.core.workspace import Workspace
from ntlguard.keys.key import require_patch_and_size
from ntlguard.methods import METHODS
from ntlguard.models.backbones import new_classifier
from ntlguard.models.evaluation import predictor
from ntlguard.runtime import pick_device, seeded, tune
from ntlguard.tasks.base import Subjects, Task
from ntlguard.training.loop import run_phase

SomeTask = TypeVar("SomeTask", bound=Task)
Report = TypeVar("Report", TrainResult, AuthorizeResult)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags that every training command has."""

    method: str | None
    backbone: str | None
    pretrained: bool | None
    size: int | None
    steps: int | None
    recipe: str
    config: PathLike | None
    seed: int | None
    device: str
    out: PathLike
    force: bool


@dataclass(frozen=True, kw_only=True)
class Finished:
    """A model that is trained and saved, and not yet judged."""

    plan: Plan
    workspace: Workspace
    key: Path | None
    claim: Path | None
    subjects: Subjects
    started: float

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started


def run_training(
    request: Request,
    options: Options,
    make_task: Callable[[Plan, torch.device], SomeTask],
    judge: Callable[[SomeTask, Finished], Report],
) -> Report:
    started = time.monotonic()
    require_patch_and_size(request.patch, options.size)
    require_range("--steps", options.steps, 1, MAX_STEPS, "the most steps per phase")
    require_range("--seed", options.seed, 0, MAX_SEED, "the seed")
    flags = {name: getattr(options, name) for name in ("method", "backbone", "pretrained", "size", "seed")}
    config = None if options.config is None else as_path(options.config)
    recipe = load_recipe(options.recipe, config, {**flags, "max_steps": options.steps})
    place = pick_device(options.device)
    workspace = Workspace(as_path(options.out))
    require_outputs_free(workspace, force=options.force)
    plan = make_plan(request, recipe, workspace)
    settings = plan.settings
    runtime = tune(place, settings.backbone, settings.precision)

    with seeded(settings.seed, place):
        student = new_classifier(settings.backbone, plan.source.classes, settings.size, pretrained=settings.pretrained)
        trainer = METHODS[settings.method](student, settings)
        with workspace.locked():
            require_outputs_free(workspace, force=options.force)  # Another run may have finished in the meantime.
            if plan.key:
                keep_key(workspace, plan.key)
            task = make_task(plan, place)
            note(
                f"Training {settings.backbone} at {settings.size} px on {task.images:,} images of {plan.source.name} "
                f"({settings.method}, {place}, {'bf16' if runtime.bf16 else 'fp32'})."
            )
            phases = [run_phase(phase, task, settings, runtime) for phase in trainer.phases()]
            claim = save_model(workspace, trainer, plan.key)
            note(f"Checking on {len(task.test):,} held-out images.")
            model = predictor(student, settings.size, place)
            subjects = Subjects(
                model=model,
                baseline=model if trainer.baseline is student else predictor(trainer.baseline, settings.size, place),
                least_likely=predictor(student, settings.size, place, least_likely=True),
            )
            key = (request.key or workspace.key) if plan.key else None
            finished = Finished(
                plan=plan, workspace=workspace, key=key, claim=claim, subjects=subjects, started=started
            )
            result = judge(task, finished)
            save_record(workspace, plan, runtime, phases, result, task.record())
    return result
