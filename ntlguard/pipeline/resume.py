"""`--resume`: which earlier run may be continued."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from typing import Any

from ntlguard.config.presets import Preset
from ntlguard.config.recipes import flattened
from ntlguard.config.settings import Settings
from ntlguard.core.errors import InputError
from ntlguard.core.files import canonical_json, read_start, writing
from ntlguard.core.progress import note
from ntlguard.models.tensors import tensor_digest, tensors_of
from ntlguard.pipeline.plan import Plan
from ntlguard.runtime import Runtime
from ntlguard.training.checkpoint import Checkpoint, parse_checkpoint
from ntlguard.vault.folder import Vault

Identity = dict[str, Any]
SETTING = "the setting "
# Settings that came later. While they have their defaults, a run is what it was without them.
_SINCE = re.compile(
    r"keep_teacher|plain_teacher|(aim|imprint|front)\..*|.*\.(most_epochs|muon|window|clipped)"
    r"|(?!optimiser).*\.momentum|losses\.identify|lock\.mined"
    r"|augment\.(mix|grey|bgr|roll|resolution)|hardening\.(jam|notch)|stop\.rounds"
    r"|cuti\..*|gan\.(blur|contrast|reconstruction|cap_factor)|adaptation\.(fishr|radius|complement|probe_images)"
)
_PRESETS_OF = (0, 11)
"""The release whose presets these are."""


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
        **_settings_in(plan.settings),
        **({"--patches-only": True} if plan.patches_only else {}),
    }
    return json.loads(json.dumps(identity))


def _settings_in(settings: Settings) -> Identity:
    """Spelled as 0.4.2 spelled them, or the seals of its finished runs would no longer match."""
    unnamed = {"checkpoint_seconds", *(["quick_convolutions"] if settings.quick_convolutions else [])}
    found = dict(flattened(settings.model_dump(exclude=unnamed), SETTING))
    later = {SETTING + name: it for name, it in flattened(Settings().model_dump()) if _SINCE.fullmatch(name)}
    found = {name: value for name, value in found.items() if (name, value) not in later.items()}
    return found | {name: 1 for name, value in found.items() if name.endswith(".bias_rate") and value == 1}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def difference(one: Identity, other: Identity) -> str | None:
    return next((name for name in one | other if one.get(name) != other.get(name)), None)


def stored_checkpoint(vault: Vault) -> bytes | None:
    path = vault.checkpoint
    return read_start(path, path.stat().st_size, "checkpoint") if path.exists() else None


def begun_earlier(vault: Vault) -> dict[str, Any]:
    """The settings of the run in this folder, by dotted name, if a release with other presets began it."""
    if content := stored_checkpoint(vault):
        position = parse_checkpoint(content, vault.checkpoint).position
        identity = position.identity if position.format_version < 5 else {}
        return {name.removeprefix(SETTING): value for name, value in identity.items()}
    record = vault.record()
    release = tuple(map(int, re.findall(r"\d+", record.versions.get("ntlguard", "")))) if record else ()
    # A setting that the record lacks came later. Its default is that of the phase, and not of every schedule.
    return dict(flattened(record.settings.model_dump(exclude_unset=True))) if record and release < _PRESETS_OF else {}


def as_begun(settings: Settings, chosen: Preset, begun: Mapping[str, Any]) -> Settings:
    """Such a run goes on as it began, whatever today's presets would give it."""
    if not begun or begun.get("max_steps") != settings.max_steps:
        return settings
    fields, own = settings.model_dump(), dict(flattened(chosen))
    for name, default in flattened(Settings().model_dump()):
        section, _, setting = name.partition(".")
        if setting and name not in own:
            fields[section][setting] = begun.get(name, default)
    return Settings.model_validate(fields)


def require_same_run(saved: Checkpoint, identity: Identity, vault: Vault) -> None:
    if changed := difference(saved.position.identity, identity):
        was = f" (it was {saved.position.identity.get(changed)})" if changed.startswith(("the set", "the num")) else ""
        raise InputError(
            f"--resume: the run in {vault.checkpoint} differs from this one in {changed}{was}.",
            "Repeat its command with --resume added, or drop --resume to start afresh.",
        )


def seal_of(identity: Identity, vault: Vault) -> str:
    """Ties a run's record to the model that it wrote."""
    with vault.weights.open("rb") as file:
        return _digest(canonical_json(identity).encode() + hashlib.file_digest(file, "sha256").digest())


def finished_result(vault: Vault, identity: Identity) -> bytes | None:
    """The recorded result, if this very run has ended already."""
    record = vault.record()
    if record and os.path.isfile(vault.weights) and record.seal == seal_of(identity, vault):
        return json.dumps(record.result.model_dump(mode="json")).encode()
    return None


def set_aside(vault: Vault) -> None:
    """Somebody who forgot --resume can still go back."""
    if vault.checkpoint.exists():
        with writing(vault.checkpoint):
            vault.checkpoint.replace(vault.earlier_checkpoint)
        note(
            f"Starting afresh, as --resume was not given. To go on with the unfinished run instead, stop this one and "
            f"rename {vault.earlier_checkpoint} to {vault.checkpoint.name}."
        )
