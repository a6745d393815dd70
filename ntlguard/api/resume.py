"""`--resume`: which earlier run may be continued."""

import hashlib
import json
import os
from typing import Any

from ntlguard.api.plan import Plan
from ntlguard.core.errors import InputError
from ntlguard.core.files import canonical_json, read_start, writing
from ntlguard.core.progress import note
from ntlguard.core.recipes import flattened
from ntlguard.core.workspace import Workspace
from ntlguard.models.file import tensor_digest, tensors_of
from ntlguard.runtime import Runtime
from ntlguard.training.checkpoint import Checkpoint

Identity = dict[str, Any]
SETTING = "the setting "


def identity_of(plan: Plan, runtime: Runtime, processes: int) -> Identity:
    """All that decides a run's weights. The names are shown to the user."""
    start = plan.start
    identity = {
        "the task": plan.task,
        "the training images": [data.train.digest() for data in plan.domains],
        "the direction": plan.anchor,
        "the classes": _digest(canonical_json(plan.source.classes).encode()),
        "the key": plan.key and plan.key.checksum(),
        "the --init model": start and tensor_digest(tensors_of(start.network)),
        "how --init is described": start and start.spec.preprocessing.model_dump(),
        "the kind of device": runtime.device.type,
        "the number of processes": processes,
        **dict(flattened(plan.settings.model_dump(exclude={"checkpoint_seconds"}), SETTING)),
    }
    return json.loads(json.dumps(identity))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def difference(one: Identity, other: Identity) -> str | None:
    return next((name for name in one | other if one.get(name) != other.get(name)), None)


def stored_checkpoint(workspace: Workspace) -> bytes | None:
    path = workspace.checkpoint
    return read_start(path, path.stat().st_size, "checkpoint") if path.exists() else None


def require_same_run(saved: Checkpoint, identity: Identity, workspace: Workspace) -> None:
    if changed := difference(saved.position.identity, identity):
        was = f" (it was {saved.position.identity.get(changed)})" if changed.startswith(("the set", "the num")) else ""
        raise InputError(
            f"--resume: the run in {workspace.checkpoint} differs from this one in {changed}{was}. "
            "Repeat its command with --resume added, or drop --resume to start afresh."
        )


def seal_of(identity: Identity, workspace: Workspace) -> str:
    """Ties a run's record to the model that it wrote."""
    with workspace.model.open("rb") as file:
        return _digest(canonical_json(identity).encode() + hashlib.file_digest(file, "sha256").digest())


def finished_result(workspace: Workspace, identity: Identity) -> bytes | None:
    """The recorded result, if this very run has ended already."""
    record = workspace.record()
    if os.path.isfile(workspace.model) and record.get("seal") == seal_of(identity, workspace):
        return json.dumps(record["result"]).encode()
    return None


def set_aside(workspace: Workspace) -> None:
    """Somebody who forgot --resume can still go back."""
    if workspace.checkpoint.exists():
        with writing(workspace.checkpoint):
            workspace.checkpoint.replace(workspace.earlier_checkpoint)
        note(
            f"Starting afresh, as --resume was not given. To go on with the unfinished run instead, stop this one and "
            f"rename {workspace.earlier_checkpoint} to {workspace.checkpoint.name}."
        )
