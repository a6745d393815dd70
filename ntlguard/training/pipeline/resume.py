"""`--resume`: which earlier run may be continued."""

import hashlib
import json
import os
from contextlib import suppress
from typing import Any

from ntlguard.core.config.presets import Preset
from ntlguard.core.config.recipes import flattened
from ntlguard.core.config.settings import Settings
from ntlguard.core.errors import InputError
from ntlguard.core.files import canonical_json, read_start, writing
from ntlguard.core.progress import note
from ntlguard.formats.stored import open_stored
from ntlguard.formats.tensors import Tensors, tensor_digest, tensors_of
from ntlguard.models.load import load_model
from ntlguard.models.runtime import Runtime
from ntlguard.training.checkpoint import SETTING, Checkpoint, beyond_settings, parse_checkpoint, settings_in
from ntlguard.training.pipeline.plan import Plan
from ntlguard.vault.folder import Vault

Identity = dict[str, Any]
# The flags and the data decide these before any setting is read.
_NOT_FOLLOWED = ("backbone", "pretrained", "size")
_RECIPE = "the recipe"


def identity_of(plan: Plan, runtime: Runtime, processes: int) -> Identity:
    """All that decides a run's weights. The names are shown to the user."""
    start = plan.start
    identity = {
        "the task": plan.protection.name,
        "the training images": [data.train.digest() for data in plan.domains],
        "the direction": plan.anchor,
        "the classes": _digest(canonical_json(plan.source.classes).encode()),
        "the key": plan.key and plan.key.checksum(),
        "the --init model": start and tensor_digest(tensors_of(start.network)),
        "how --init is described": start and start.spec.preprocessing.model_dump(),
        "the kind of device": runtime.device.type,
        "the number of processes": processes,
        _RECIPE: plan.preset.partition("/")[0],
        **settings_in(plan.settings),
    }
    return json.loads(json.dumps(identity))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def difference(one: Identity, other: Identity) -> str | None:
    return next((name for name in one | other if one.get(name) != other.get(name)), None)


def stored_checkpoint(vault: Vault) -> bytes | None:
    path = vault.checkpoint
    return read_start(path, path.stat().st_size, "checkpoint") if path.exists() else None


def stored_settings(vault: Vault) -> Preset:
    """Return those of the unfinished run in this vault. It goes on as it began, whatever today's presets are."""
    if not (content := stored_checkpoint(vault)):
        return {}
    identity, found = parse_checkpoint(content, vault.checkpoint).position.identity, dict[str, Any]()
    for name, _ in flattened(Settings().model_dump()):
        if SETTING + name in identity and name not in _NOT_FOLLOWED:
            section, _, setting = name.rpartition(".")
            (found.setdefault(section, {}) if section else found)[setting] = identity[SETTING + name]
    return found


def require_same_run(saved: Checkpoint, identity: Identity, vault: Vault) -> None:
    if changed := difference({_RECIPE: identity[_RECIPE]} | saved.position.identity, identity):
        was = f" (it was {saved.position.identity.get(changed)})" if changed.startswith(("the set", "the num")) else ""
        raise InputError(
            f"--resume: the run in {vault.checkpoint} differs from this one in {changed}{was}.",
            "Repeat its command with --resume added, or drop --resume to start afresh.",
        )


def inputs_of(identity: Identity) -> str:
    """Return the digest of all that decides a run, but for its settings."""
    return _digest(canonical_json(beyond_settings(identity)).encode())


def finished_result(vault: Vault, plan: Plan, identity: Identity) -> bytes | None:
    """Return the recorded result, if this very run has ended already."""
    record = vault.record()
    if record is None or not os.path.isfile(vault.weights) or record.inputs not in (None, inputs_of(identity)):
        return None
    recorded, wanted = settings_in(record.settings), settings_in(plan.settings)
    asked = [SETTING + name for name in (*dict(flattened(plan.chosen)), *_NOT_FOLLOWED)]
    source = record.data["source"]
    if (
        (record.task, source.classes, source.train)
        == (plan.protection.name, plan.source.classes, len(plan.source.train))
        and all(recorded.get(name) == wanted.get(name) for name in asked)
        and record.tensor_digest == tensor_digest(_tensors_in(vault))
    ):
        return json.dumps(record.result.model_dump(mode="json")).encode()
    return None


def _tensors_in(vault: Vault) -> Tensors:
    """A folder may hold them under its library's names, and the record has those of the network."""
    with suppress(InputError):
        return (
            open_stored(vault.model).tensors
            if vault.weights == vault.model
            else tensors_of(load_model(vault.model).network)
        )
    return {}


def set_aside(vault: Vault) -> None:
    """Somebody who forgot --resume can still go back."""
    if vault.checkpoint.exists():
        with writing(vault.checkpoint):
            vault.checkpoint.replace(vault.earlier_checkpoint)
        note(
            f"Starting afresh, as --resume was not given. To go on with the unfinished run instead, stop this one and "
            f"rename {vault.earlier_checkpoint} to {vault.checkpoint.name}."
        )
