"""Train a protected model."""

import time

import torch

from ntlguard.api.failures import reporting_memory
from ntlguard.api.outputs import keep_key, require_outputs_free, save_model, save_record
from ntlguard.api.plan import Plan, Request, make_plan
from ntlguard.core.errors import require_range
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.limits import MAX_SEED, MAX_STEPS
from ntlguard.core.progress import note
from ntlguard.core.recipes import load_recipe
from ntlguard.core.results import TrainResult
from ntlguard.core.workspace import Workspace
from ntlguard.keys.key import require_patch_and_size
from ntlguard.methods import METHODS
from ntlguard.models.backbones import new_classifier
from ntlguard.models.evaluation import predictor
from ntlguard.runtime import pick_device, seeded, tune
from ntlguard.tasks.base import Task
from ntlguard.tasks.ownership import OwnershipTask
from ntlguard.tasks.target import TargetTask
from ntlguard.training.loop import run_phase


@reporting_memory()
def train(
    source: PathLike,
    *,
    patch: int | None = None,
    pattern: str | None = None,
    target: PathLike | None = None,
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
) -> TrainResult:
    """Train on `source`, and mark the model (`patch` or `key`) or make it fail on `target`.

    The arguments are the flags of `ntlguard train`; None leaves a choice to the config file or the recipe.
    A protection that did not take is still saved, and its result has `took` False.
    """
    started = time.monotonic()
    require_patch_and_size(patch, size)
    require_range("--steps", steps, 1, MAX_STEPS, "the most steps per phase")
    require_range("--seed", seed, 0, MAX_SEED, "the seed")
    flags = {"method": method, "backbone": backbone, "pretrained": pretrained, "size": size, "seed": seed}
    choices = load_recipe(recipe, None if config is None else as_path(config), {**flags, "max_steps": steps})
    place = pick_device(device)
    workspace = Workspace(as_path(out))
    require_outputs_free(workspace, force=force)
    key_path = None if key is None else as_path(key)
    plan = make_plan(
        Request(source=source, target=target, patch=patch, pattern=pattern, key=key_path), choices, workspace
    )
    settings = plan.settings
    runtime = tune(place, settings.backbone, settings.precision)

    with seeded(settings.seed, place):
        student = new_classifier(settings.backbone, plan.source.classes, settings.size, pretrained=settings.pretrained)
        trainer = METHODS[settings.method](student, settings)
        with workspace.locked():
            require_outputs_free(workspace, force=force)  # Another run may have finished in the meantime.
            if plan.key:
                keep_key(workspace, plan.key)
            task = _task(plan, place)
            note(
                f"Training {settings.backbone} at {settings.size} px on {task.images:,} images of {plan.source.name} "
                f"({settings.method}, {place}, {'bf16' if runtime.bf16 else 'fp32'})."
            )
            phases = [run_phase(phase, task, settings, runtime) for phase in trainer.phases()]
            claim = save_model(workspace, trainer, plan.key)
            note(f"Checking on {len(task.test):,} held-out images.")
            model = predictor(student, settings.size, place)
            baseline = model if trainer.baseline is student else predictor(trainer.baseline, settings.size, place)
            outcome = task.assess(model, baseline)
            result = TrainResult(
                model=workspace.model,
                key=(key_path or workspace.key) if plan.key else None,
                claim=claim,
                private=workspace.private,
                task=task.name,
                method=settings.method,
                backbone=settings.backbone,
                size=settings.size,
                seconds=time.monotonic() - started,
                accuracy=outcome.accuracy,
                took=None if outcome.accuracy.blocked is None else all(check.passed for check in outcome.checks),
                checks=outcome.checks,
            )
            save_record(workspace, plan, runtime, phases, result)
    return result


def _task(plan: Plan, device: torch.device) -> Task:
    if plan.key:
        return OwnershipTask(plan.source, plan.key, plan.settings, device)
    if plan.target:
        return TargetTask(plan.source, plan.target, plan.settings, device)
    return Task(plan.source, plan.settings, device)
