"""Everything about an audit that can be checked before it starts."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ntlguard.api.domains import matched, require_other_data
from ntlguard.api.load import require_same_size
from ntlguard.attacks.scene import LEAST_TRAINING_IMAGES, protection_of
from ntlguard.attacks.suite import Suite
from ntlguard.core.errors import InputError, NtlguardError
from ntlguard.core.files import PathLike
from ntlguard.core.workspace import Workspace
from ntlguard.data.dataset import Dataset
from ntlguard.keys.key import Key, read_key
from ntlguard.models.backbones import new_classifier
from ntlguard.models.classifier import Classifier
from ntlguard.models.file import read_model, tensor_digest, tensors_of
from ntlguard.ownership.probing import require_probes
from ntlguard.runtime import seeded


@dataclass(frozen=True, kw_only=True)
class AuditPlan:
    model: Classifier
    digest: str
    key: Key | None
    source: Dataset
    target: Dataset | None
    fresh: Callable[[], Classifier]
    warnings: list[str]


def plan_audit(
    workspace: Workspace, key: Path | None, data: PathLike | None, target: PathLike | None, suite: Suite
) -> AuditPlan:
    model, record = read_model(workspace.model), workspace.record(key)
    task = _recorded(record, "result", "task") or _recorded(record, "task")
    # A folder keeps its key for ever, even once it has gone on to hold a model without one.
    if key is None and (task in ("ownership", "lock") or (task is None and os.path.lexists(workspace.key))):
        key = workspace.key
    secret = None if key is None else read_key(key)
    if secret and key:
        require_same_size(secret, key, model, workspace.model)
    elif target is None:
        target = _recorded_target(workspace, record, task)
    protection = protection_of(secret, targeted=target is not None)
    if protection == "grid" and target is not None:
        raise InputError("--target: a model with the grid is audited on its own images under the grid. Drop the flag.")
    data = workspace.recorded_source(key) if data is None else data
    if target is not None:
        require_other_data(target, "--target", data, "--data")

    source = _usable(data, "--data", model)
    if protection == "mark":
        require_probes(source.test, f"--data {source.name}")
    other = None if target is None else _usable(target, "--target", model)
    start, warnings = _public_start(model, record, suite)
    return AuditPlan(
        model=model,
        digest=tensor_digest(tensors_of(model.network)),
        key=secret,
        source=source,
        target=other,
        fresh=lambda: copy.deepcopy(start),
        warnings=warnings,
    )


def _recorded(record: Any, *path: str) -> Any:
    for name in path:
        record = record.get(name) if isinstance(record, dict) else None
    return record


def _recorded_target(workspace: Workspace, record: dict[str, Any], task: object) -> str:
    against = _recorded(record, "result", "against")
    first = next(iter(against), "") if isinstance(against, dict) else ""
    if task == "target" and isinstance(name := _recorded(record, "data", "target", "name"), str):
        return name
    if task == "source-only":
        if isinstance(name := _recorded(against, first, "data"), str):
            return name
        raise InputError("--target: not given, and a source-only run has none. Name a domain on which it should fail.")
    if task in ("none", "adapt"):
        raise InputError(
            f"{workspace.model}: its run's record says that it has no protection, so there is nothing to audit. "
            "Protect it first, with 'ntlguard train --init' or 'ntlguard authorize --init'."
        )
    raise InputError(
        f"{workspace.model}: there is no readable {workspace.run} to say how it is protected. "
        "Give --key for a mark or a lock, or --target for a restriction."
    )


def _usable(name: PathLike, flag: str, model: Classifier) -> Dataset:
    data = matched(name, flag, model.spec.classes, model.spec.preprocessing)
    if len(data.train) < LEAST_TRAINING_IMAGES:
        raise InputError(
            f"{flag} {data.name}: it has {len(data.train)} training images of the model's classes, and the attacks "
            f"need {LEAST_TRAINING_IMAGES}. Give more."
        )
    return data


def _public_start(model: Classifier, record: dict[str, Any], suite: Suite) -> tuple[Classifier, list[str]]:
    """The network that a thief could have without stealing: with published weights, unless the run did without."""
    spec = model.spec
    warnings: list[str] = []
    named = _recorded(record, "settings", "backbone")
    backbone = named if isinstance(named, str) and named.partition(".")[0] == spec.architecture else spec.architecture
    with seeded(suite.seed, torch.device("cpu")):
        if _recorded(record, "settings", "pretrained") is not False:
            try:
                return new_classifier(backbone, spec.classes, spec.preprocessing.size, pretrained=True), warnings
            except NtlguardError:
                warnings.append(
                    f"No published weights of {backbone} could be had, so the thief's own networks start from random "
                    "ones. With published weights they would do better."
                )
        return new_classifier(backbone, spec.classes, spec.preprocessing.size, pretrained=False), warnings
