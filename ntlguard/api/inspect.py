"""Say what a file is and, for a model with its private folder, draw the paper's diagnostics."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError

from ntlguard.api.diagnose import FEWEST_IMAGES, PICTURES, Diagnosis
from ntlguard.api.domains import matched
from ntlguard.api.failures import reporting_memory
from ntlguard.api.load import require_same_size
from ntlguard.core.errors import InputError, NtlguardError
from ntlguard.core.files import PathLike, as_path, read_start, require_free, write_atomic
from ntlguard.core.inspection import ClaimFacts, InspectResult, KeyFacts, ModelFacts, RunFacts
from ntlguard.core.limits import MAX_TEXT_BYTES
from ntlguard.core.recipes import load_recipe
from ntlguard.core.settings import StyleOperation
from ntlguard.core.workspace import Workspace
from ntlguard.data.dataset import Dataset
from ntlguard.keys.claim import read_claim
from ntlguard.keys.key import Key, read_key
from ntlguard.models.classifier import Classifier, ModelSpec
from ntlguard.models.file import format_version_of, read_model, tensor_digest, tensors_of
from ntlguard.models.weights import is_pickle, is_safetensors
from ntlguard.runtime import pick_device, seeded


class _Named(BaseModel):
    name: str


class _Outcome(BaseModel):
    method: str
    task: str | None = None
    domain: str | None = None
    accuracy: dict[str, Any]
    took: bool | None = None


class _Record(BaseModel):
    """The part of run.json that is read here. Earlier releases wrote less."""

    finished: str
    result: _Outcome
    data: dict[str, _Named]
    settings: dict[str, Any]
    pool: list[StyleOperation] | None = None
    model: ModelSpec | None = None
    tensor_digest: str | None = None

    @property
    def task(self) -> str:
        return self.result.task or ("authorization" if self.result.domain else "adapt")

    @property
    def keyed(self) -> bool:
        return self.task in ("ownership", "authorization")


@reporting_memory()
def inspect(
    file: PathLike,
    *,
    pictures: bool = True,
    data: PathLike | None = None,
    target: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
    device: str = "auto",
) -> InspectResult:
    """Describe a model, a key or a claim. A model's pictures go to its private folder, or to `out`.

    `data` and `target` default to what the private folder records. A key's secret is never shown.
    """
    place, path = pick_device(device), as_path(file)
    asked = next(
        (flag for flag, it in (("--data", data), ("--target", target), ("--out", out)) if it is not None), None
    )
    if asked and not pictures:
        raise InputError(f"{asked} and --no-pictures conflict: it serves only the pictures. Drop one of them.")
    start = read_start(path, 64, "model, key or claim")
    if not (is_safetensors(start) or is_pickle(start) or path.suffix == ".safetensors"):
        if asked:
            raise InputError(f"{asked}: {path} is no model, so there are no pictures. Drop the flag.")
        return _key_or_claim(path)

    model, workspace = read_model(path), Workspace(path)
    facts = _facts(model)
    result = InspectResult(file=path, kind="model", format_version=format_version_of(path), model=facts)
    record = _record_of(workspace, model, facts.tensor_digest)
    if isinstance(record, str):
        if asked:
            raise InputError(f"{asked}: {record} Drop the flag, or give the model that lies beside its private folder.")
        return result.model_copy(update={"notes": [record]})
    result = result.model_copy(update={"run": _run_facts(workspace, record)})
    if record.keyed:
        with suppress(InputError):  # The pictures need the key too, and say what is wrong with it.
            result = result.model_copy(update={"key": _key_facts(read_key(workspace.key))})
    if not pictures:
        return result

    folder = workspace.diagnostics if out is None else as_path(out)
    try:
        for name in PICTURES:
            require_free(folder / f"{name}.png", "--out", force=force or out is None)
        diagnosis = _diagnosis(workspace, record, model, data, target, place)
    except NtlguardError as error:
        if asked:
            raise
        return result.model_copy(update={"notes": [f"There are no pictures. {error}"]})
    written = {}
    with seeded(0, place):
        for name, content in diagnosis.pictures():
            written[name] = folder / f"{name}.png"
            write_atomic(written[name], content, private=out is None)
    found = {"pictures": written, "cross_prediction": diagnosis.cross_prediction, "notes": diagnosis.notes}
    return result.model_copy(update=found)


def _key_or_claim(path: Path) -> InspectResult:
    content, fields = read_start(path, MAX_TEXT_BYTES, "model, key or claim"), None
    with suppress(ValueError, RecursionError):
        fields = json.loads(content)
    if isinstance(fields, dict) and "commitment" in fields:
        claim = read_claim(path)
        facts = ClaimFacts.model_validate(claim.model_dump())
        return InspectResult(file=path, kind="claim", format_version=claim.format_version, claim=facts)
    if (isinstance(fields, dict) and "purpose" in fields) or b'"secret"' in content:
        key = read_key(path)
        return InspectResult(file=path, kind="key", format_version=key.format_version, key=_key_facts(key))
    raise InputError(
        f"{path}: this is no ntlguard model, key or claim. Give a .safetensors, key.json or .claim.json file."
    )


def _key_facts(key: Key) -> KeyFacts:
    return KeyFacts.model_validate(key.model_dump(include=set(KeyFacts.model_fields)))


def _facts(model: Classifier) -> ModelFacts:
    return ModelFacts(
        **model.spec.model_dump(mode="json"),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        tensor_digest=tensor_digest(tensors_of(model.network)),
    )


def _record_of(workspace: Workspace, model: Classifier, digest: str) -> _Record | str:
    """The record of this model's run, or why there is none."""
    try:
        record = _Record.model_validate(workspace.record())
    except ValidationError:
        return f"There is no readable {workspace.run}, and a model file alone never says whether it is protected."
    if record.tensor_digest not in (None, digest) or record.model not in (None, model.spec):
        return f"{workspace.run} is the record of another model."
    return record


def _run_facts(workspace: Workspace, record: _Record) -> RunFacts:
    return RunFacts(
        private=workspace.private,
        finished=record.finished,
        task=record.task,
        method=record.result.method,
        data={role: it.name for role, it in record.data.items()},
        accuracy={name: share for name, share in record.result.accuracy.items() if isinstance(share, float)},
        took=record.result.took,
    )


def _diagnosis(
    workspace: Workspace,
    record: _Record,
    model: Classifier,
    data: PathLike | None,
    target: PathLike | None,
    device: torch.device,
) -> Diagnosis:
    def domain(given: PathLike | None, role: str, flag: str) -> Dataset:
        if given is None and role not in record.data:
            raise InputError(f"{flag}: not given, and {workspace.run} names no {role}. Give it.")
        found = matched(
            record.data[role].name if given is None else given, flag, model.spec.classes, model.spec.preprocessing
        )
        if len(found.test) < FEWEST_IMAGES:
            raise InputError(
                f"{flag} {found.name}: it has {len(found.test)} held-out images. Give {FEWEST_IMAGES} or more."
            )
        return found

    key = read_key(workspace.key) if record.keyed else None
    if key:
        require_same_size(key, workspace.key, model, workspace.model)
        if target is not None:
            raise InputError("--target: this model's blocked stream is made with its key. Drop the flag.")
    # Settings that an earlier release did not have take their defaults.
    recipe = replace(load_recipe("fast", None, {}), chosen=record.settings, origin=str(workspace.run))
    return Diagnosis(
        model=model,
        settings=recipe.resolve(data="glyphs", task="none"),
        task=record.task,
        key=key,
        source=domain(data, "source", "--data"),
        target=domain(target, "target", "--target") if target is not None or record.task == "target" else None,
        pool=list(record.pool) if record.pool else None,
        stage1=workspace.stage1,
        device=device,
    )
