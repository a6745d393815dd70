"""Write what a training run leaves behind."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch

import ntlguard
from ntlguard.core.errors import InputError
from ntlguard.core.files import read_small, require_free, write_atomic, write_together, writing
from ntlguard.core.kinds import Kind
from ntlguard.core.progress import note
from ntlguard.data.classes import listing
from ntlguard.keys.claim import Claim, claim_bytes, make_claim, read_claim, token_beside
from ntlguard.keys.key import BACK_IT_UP, Key, read_key, write_key
from ntlguard.methods.base import Method
from ntlguard.models.classifier import Classifier
from ntlguard.models.export.folder import FOLDER_FILES
from ntlguard.models.io.file import serialise
from ntlguard.models.tensors import tensor_digest, tensors_of
from ntlguard.ownership.holdings import keep_claim
from ntlguard.ownership.marking.embed import Marking
from ntlguard.pipeline.plan import Plan
from ntlguard.protections import protection_for
from ntlguard.protections.trained import Judgement, TrainedRun
from ntlguard.report.page import render
from ntlguard.report.training import RunDetails, training_page
from ntlguard.results.training import PhaseRecord, RunResult
from ntlguard.runtime import Runtime
from ntlguard.workspace.folder import Workspace
from ntlguard.workspace.record import DataRecord, RunRecord, RuntimeRecord


def require_outputs_free(workspace: Workspace, *, force: bool) -> None:
    model = workspace.model
    if workspace.weights != model:
        workspace.require_folder([model / name for names in FOLDER_FILES.values() for name in names])
    require_free(workspace.weights, "--out", force=force)
    # This also keeps --force away from keys and data sets.
    if workspace.weights.suffix != ".safetensors":
        raise InputError(f"--out {model}: a model is a safetensors file.", "Give a name that ends in .safetensors.")
    require_free(workspace.claim, "--out", force=force)


def require_form(workspace: Workspace, plan: Plan) -> None:
    start = plan.start
    if workspace.weights != workspace.model and not (start and start.source.write_folder(start.network, start.spec)):
        raise InputError(
            f"--out {workspace.model}: this is a folder, and only a timm or transformers --init is written as one, "
            "the second with its own preprocessing.",
            "Give a name that ends in .safetensors.",
        )


@contextmanager
def replacing_claim(workspace: Workspace) -> Iterator[None]:
    """The earlier claim goes to the private folder. So does its timestamp, which would not fit the new one."""
    earlier, token = _claim_of(workspace), token_beside(workspace.claim)
    kept = token_beside(keep_claim(workspace, earlier)) if earlier else None
    content = read_small(token, "timestamp") if kept and token.is_file() else None
    if kept and content and not kept.exists():
        write_atomic(kept, content, replace=False)
    yield
    if kept and content and _claim_of(workspace) != earlier and read_small(kept, "timestamp") == content:
        with writing(token):
            token.unlink()
        note(f"The earlier claim's timestamp is now {kept}. The new claim needs one of its own.")


def _claim_of(workspace: Workspace) -> Claim | None:
    with suppress(InputError):
        return read_claim(workspace.claim)
    return None


def keep_key(workspace: Workspace, key: Key) -> None:
    """Before training, so that no marked or locked model ever exists without its key."""
    if os.path.lexists(workspace.key) and read_key(workspace.key) == key:
        note(f"Reusing the key {workspace.key}.")
        return
    write_key(workspace.key, key)
    note(f"Wrote the key to {workspace.key}. {BACK_IT_UP if key.pattern == 'keyed' else 'The grid is no secret.'}")


def save_model(workspace: Workspace, method: Method, key: Key | None, marking: Marking | None) -> Path | None:
    """Write the model and, for a secret ownership key, its claim. Returns the claim's path."""
    with replacing_claim(workspace):
        return _save(workspace, method, key, marking)


def _save(workspace: Workspace, method: Method, key: Key | None, marking: Marking | None) -> Path | None:
    claim = None
    if key and protection_for(key.purpose, key.pattern).kind is Kind.MARK:
        digest, reference = tensor_digest(tensors_of(method.student.network)), marking.reference if marking else None
        tests = [*(marking.strengths if marking else ()), "patches"]
        claim = make_claim(key, digest, reference.salt if reference else None, tests)
        keep_claim(workspace, claim, reference)
    public, private = _files_of(method.student, workspace), {}
    if claim:
        public[workspace.claim] = claim_bytes(claim)
    if method.baseline is not method.student:
        private[workspace.stage1] = safetensors.torch.save(tensors_of(method.baseline))
    write_together(public, private)
    with writing(workspace.model):
        for outdated in {workspace.claim, workspace.stage1} - {*public, *private}:
            outdated.unlink(missing_ok=True)
    return workspace.claim if claim else None


def _files_of(model: Classifier, workspace: Workspace) -> dict[Path, bytes]:
    if workspace.weights == workspace.model:
        return {workspace.model: serialise(model)}
    return {
        workspace.model / name: it for name, it in (model.source.write_folder(model.network, model.spec) or {}).items()
    }


def save_report(plan: Plan, run: TrainedRun, phases: list[PhaseRecord], judgement: Judgement) -> None:
    result, workspace = judgement.result, run.workspace
    facts = {
        "Model": workspace.model,
        "Digest of its weights": run.digest,
        "Data": "; ".join(f"{it.name} ({len(it.train):,} training, {len(it.test):,} held out)" for it in plan.domains),
        "Classes": f"{len(plan.source.classes):,}: {listing(plan.source.classes, 20)}",
        "Method": f"{result.method}, {result.backbone} at {result.size} px",
        "Time": f"{result.seconds:,.0f} s",
    }
    details = RunDetails(plan.protection, phases, judgement.evidence, facts)
    write_atomic(workspace.report, render(training_page(result, details)), private=True)


def save_record(
    plan: Plan, run: TrainedRun, runtime: Runtime, phases: list[PhaseRecord], result: RunResult, **more: Any
) -> None:
    others = {f"source{number}": data for number, data in enumerate(plan.domains[1:-1], 2)}
    sets = {"source": plan.source, **others, "target": plan.target}
    RunRecord(
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        result=result,
        task=plan.protection.name,
        data={
            role: DataRecord(name=data.name, classes=data.classes, train=len(data.train), test=len(data.test))
            for role, data in sets.items()
            if data
        },
        preset=plan.preset,
        settings=plan.settings,
        model=run.model.spec,
        tensor_digest=run.digest,
        runtime=RuntimeRecord(device=str(runtime.device), bf16=runtime.bf16, channels_last=runtime.channels_last),
        versions={
            "ntlguard": ntlguard.__version__,
            "python": platform.python_version(),
            **{package: version(package) for package in ("torch", "timm", "numpy")},
        },
        phases=phases,
        **more,
    ).write(run.workspace.run)
