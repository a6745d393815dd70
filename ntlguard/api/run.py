"""The course of a training run, which `train`, `authorize` and `adapt` share."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from ntlguard.api import resume
from ntlguard.api.first_phase import FirstPhaseFile
from ntlguard.api.init import doubts_about, require_init
from ntlguard.api.outputs import keep_key, require_outputs_free, save_model, save_record, save_report
from ntlguard.api.plan import Plan, make_plan, new_student
from ntlguard.api.request import Options, Request, check_request
from ntlguard.core.errors import InputError, MachineError, require_range
from ntlguard.core.files import as_path, write_atomic
from ntlguard.core.limits import MAX_SEED, MAX_STEPS
from ntlguard.core.progress import note
from ntlguard.core.recipes import load_recipe
from ntlguard.core.results import AdaptResult, AuthorizeResult, TrainResult
from ntlguard.core.workspace import Workspace
from ntlguard.keys.key import Key, key_bytes, parse_key, require_patch_and_size
from ntlguard.methods import ADAPTERS, METHODS
from ntlguard.methods.base import Method
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import predictor
from ntlguard.models.file import tensor_digest, tensors_of
from ntlguard.runtime import Runtime, seeded, tune
from ntlguard.tasks.base import Subjects, Task
from ntlguard.tasks.stopping import FEWEST_IMAGES, Validation, cut_validation
from ntlguard.training.checkpoint import Checkpoint, Position, parse_checkpoint
from ntlguard.training.loop import Loop
from ntlguard.training.world import World, join

SomeTask = TypeVar("SomeTask", bound=Task)
Report = TypeVar("Report", TrainResult, AuthorizeResult, AdaptResult)


@dataclass(frozen=True, kw_only=True)
class Finished:
    """A model that is trained and saved, and not yet judged."""

    plan: Plan
    workspace: Workspace
    key: Path | None
    claim: Path | None
    model: Classifier
    baseline: nn.Module
    device: torch.device
    started: float

    @cached_property
    def subjects(self) -> Subjects:
        size = self.plan.settings.size
        model = predictor(self.model, size, self.device)
        return Subjects(
            model=model,
            baseline=model if self.baseline is self.model else predictor(self.baseline, size, self.device),
            least_likely=predictor(self.model, size, self.device, least_likely=True),
        )

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started


def run_training(
    request: Request,
    options: Options,
    make_task: Callable[[Plan, Runtime], SomeTask],
    judge: Callable[[SomeTask, Finished], Report],
    report: type[Report],
) -> Report:
    """Every rank trains. Only rank 0 reads the key, writes and judges, and it tells the others."""
    started = time.monotonic()
    world, place = join(options.device)
    workspace = Workspace(as_path(options.out))
    plan = _plan(request, options, workspace, world)
    settings = plan.settings
    runtime = tune(place, settings.backbone, settings.precision)
    identity = resume.identity_of(plan, runtime, world.size)

    with seeded(settings.seed, place), ExitStack() as stack:
        with world.together():
            trainer = _trainer(plan)
        world.from_leader(lambda: stack.enter_context(workspace.locked()))
        _require_alike(identity, world)
        resumed = _resumed(workspace, identity, world) if options.resume else None
        if options.resume and not resumed:
            if done := world.from_leader(lambda: resume.finished_result(workspace, identity)):
                note(f"This run has finished already. Here is its result, from {workspace.run}.")
                return report.model_validate(json.loads(done))
            note(f"There is no checkpoint in {workspace.private}, so the run starts from its beginning.")
        world.from_leader(lambda: _begin(workspace, plan, resumed, force=options.force))
        stack.enter_context(_telling_how_to_resume(workspace))

        with world.together():
            task, validation = _tasks(plan, trainer, runtime, make_task)
            warnings = []
            if plan.start and options.init is not None and world.leads:
                warnings = doubts_about(as_path(options.init), plan.start, plan.source, place)
        if not world.leads:  # Each rank draws batches of its own.
            torch.manual_seed(settings.seed + world.rank)
        processes = f", {world.size} processes" if world.size > 1 else ""
        note(
            f"Training {settings.backbone} at {settings.size} px on {task.images:,} images of {plan.source.name} "
            f"({settings.method}, {place}, {'bf16' if runtime.bf16 else 'fp32'}{processes})."
        )
        loop = Loop(
            networks=trainer.networks(),
            streams=task,
            settings=settings,
            runtime=runtime,
            world=world,
            position=Position(identity=identity),
            taken=validation.taken if validation else None,
            keep=lambda content: write_atomic(workspace.checkpoint, content, private=True),
            shared=FirstPhaseFile(options.first_phase, identity) if options.first_phase else None,
        )
        phases = loop.run(trainer.phases(), resumed)

        def finish() -> bytes:
            claim = save_model(workspace, trainer, plan.key)
            note(f"Checking on {len(task.test):,} held-out images.")
            run = Finished(
                plan=plan,
                workspace=workspace,
                key=(request.key or workspace.key) if plan.key else None,
                claim=claim,
                model=trainer.student,
                baseline=plan.start or trainer.baseline,
                device=place,
                started=started,
            )
            result = judge(task, run).model_copy(update={"warnings": warnings, "report": workspace.report})
            save_report(workspace, plan, trainer.student, phases, task.evidence, result)
            more = {
                "model": trainer.student.spec.model_dump(),
                "tensor_digest": tensor_digest(tensors_of(trainer.student.network)),
                "seal": resume.seal_of(identity, workspace),
            }
            save_record(workspace, plan, runtime, phases, result, {**task.record(), **more})
            workspace.checkpoint.unlink(missing_ok=True)
            workspace.earlier_checkpoint.unlink(missing_ok=True)
            return json.dumps(result.model_dump(mode="json")).encode()

        return report.model_validate(json.loads(world.from_leader(finish)))


def _plan(request: Request, options: Options, workspace: Workspace, world: World) -> Plan:
    init = None if options.init is None else as_path(options.init)
    with world.together():
        require_patch_and_size(request.patch, options.size)
        require_range("--steps", options.steps, 1, MAX_STEPS, "the most steps per phase")
        require_range("--seed", options.seed, 0, MAX_SEED, "the seed")
        flags = {name: getattr(options, name) for name in ("method", "backbone", "pretrained", "size", "seed")}
        config = None if options.config is None else as_path(options.config)
        recipe = load_recipe(options.recipe, config, {**flags, **options.sections, "max_steps": options.steps})
        require_init(init, options.described, workspace.model)

    def check() -> Key | None:
        require_outputs_free(workspace, force=options.force or options.resume)
        return check_request(request, recipe, workspace)

    def leaders(key: Callable[[], Key | None]) -> Key | None:
        content = world.from_leader(lambda: key_bytes(found) if (found := key()) else None)
        return parse_key(content, workspace.key) if content else None

    existing = leaders(check)
    with world.together():
        plan = make_plan(request, recipe, existing, init, options.described)
    return replace(plan, key=leaders(lambda: plan.key))


def _trainer(plan: Plan) -> Method:
    student, settings, trained = new_student(plan), plan.settings, plan.start is not None
    if plan.task == "adapt":
        return ADAPTERS[settings.method](student, settings, trained=trained, domains=len(plan.domains))
    return METHODS[settings.method](student, settings, trained=trained)


def _tasks(
    plan: Plan, trainer: Method, runtime: Runtime, make_task: Callable[[Plan, Runtime], SomeTask]
) -> tuple[SomeTask, Validation | None]:
    """The task to train on and, where the run may stop early, the validation that was cut from it."""
    settings = plan.settings
    if settings.stop.images and trainer.protects and plan.task != "adapt":
        rest, aside = zip(
            *(cut_validation(it, settings.stop.images, settings.seed) for it in plan.domains), strict=True
        )
        if all(len(data.train) >= FEWEST_IMAGES for data in aside):
            with seeded(settings.seed, runtime.device):
                validator = make_task(replace(plan, domains=aside), runtime)
                validation = Validation(validator, trainer.student, plan.start or trainer.baseline, runtime.device)
            return make_task(replace(plan, domains=rest), runtime), validation
    return make_task(plan, runtime), None


def _require_alike(identity: resume.Identity, world: World) -> None:
    leaders = json.loads(world.from_leader(lambda: json.dumps(identity).encode()))
    with world.together():
        if changed := resume.difference(leaders, identity):
            raise InputError(f"it differs from rank 0 in {changed}. Give every machine the same command and data.")


def _resumed(workspace: Workspace, identity: resume.Identity, world: World) -> Checkpoint | None:
    if not (content := world.from_leader(lambda: resume.stored_checkpoint(workspace))):
        return None
    with world.together():
        saved = parse_checkpoint(content, workspace.checkpoint)
        resume.require_same_run(saved, identity, workspace)
    at = saved.position
    note("Resuming after training." if at.complete else f"Resuming at step {at.step} of phase {len(at.finished) + 1}.")
    return saved


def _begin(workspace: Workspace, plan: Plan, resumed: Checkpoint | None, *, force: bool) -> None:
    # Checked again under the lock. A run that had finished training may have written the model itself.
    require_outputs_free(workspace, force=force or bool(resumed and resumed.position.complete))
    if plan.key:
        keep_key(workspace, plan.key)
    if not resumed:
        resume.set_aside(workspace)


@contextmanager
def _telling_how_to_resume(workspace: Workspace) -> Iterator[None]:
    advice = f"Progress is saved in {workspace.checkpoint}. To go on, run the same command with --resume."
    try:
        yield
    except KeyboardInterrupt:
        if workspace.checkpoint.exists():
            raise KeyboardInterrupt(advice) from None
        raise
    except MachineError as error:
        if workspace.checkpoint.exists() and "--resume" not in str(error):
            error.args = (f"{error} {advice}",)
        raise
