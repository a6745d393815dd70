"""A training command's flags, and the checks on them that need no data."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ntlguard.config.presets import Preset
from ntlguard.config.recipes import Recipe
from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import PathLike
from ntlguard.core.kinds import Kind
from ntlguard.core.launch import world_size
from ntlguard.keys.key import PATTERNS, Key, Purpose, read_authorization_key, read_ownership_key
from ntlguard.methods import ADAPTERS
from ntlguard.models.description import Description
from ntlguard.models.io.locate import ModelLike
from ntlguard.protections.base import Protection
from ntlguard.vault.folder import Vault


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags that every training command has. None leaves a choice to the config file or the presets."""

    out: PathLike
    recipe: str
    device: str
    method: str | None = None
    backbone: str | None = None
    pretrained: bool | None = None
    size: int | None = None
    steps: int | None = None
    seed: int | None = None
    config: PathLike | None = None
    force: bool = False
    resume: bool = False
    dry_run: bool = False
    init: ModelLike | None = None
    drop_protection: bool = False
    described: Description = field(default_factory=Description)
    choices: Preset = field(default_factory=dict)
    """Further settings, as a config file would give them."""
    first_phase: Path | None = None
    """No flag: where `reproduce` keeps a first phase that other runs have too."""
    how_to_resume: str | None = None
    """No flag: what to say of a stopped run, where that is not to add `--resume`."""


@dataclass(frozen=True, kw_only=True)
class Adapting:
    more_sources: Sequence[PathLike]
    target_labels: bool = False
    direction: PathLike = "target"


@dataclass(frozen=True, kw_only=True)
class Request:
    """What is to be protected, and how."""

    protection: type[Protection]
    """Where it has a key, that key's pattern has the last word."""
    source: PathLike
    target: PathLike | None = None
    against: Sequence[PathLike] = ()
    patch: int | None = None
    pattern: str | None = None
    key: Path | None = None
    adapting: Adapting | None = None
    patches_only: bool = False

    @property
    def sources(self) -> list[PathLike]:
        return [self.source, *(self.adapting.more_sources if self.adapting else ())]


def check_request(request: Request, recipe: Recipe, vault: Vault) -> Key | None:
    """The cheap checks, so that a slip never waits for a download. Returns the key that exists already, if any."""
    protection = request.protection
    method = recipe.resolve(protection.presets).method
    require_choice("--method", method, protection.methods)
    _check_conflicts(request)
    if request.adapting:
        _check_adapting(request.adapting, method)
    if protection.kind is Kind.NONE and protection.methods[method].protects:
        raise InputError(
            "No task was given.",
            "Add --patch 20 to mark the model, --target DATA to make it fail on that data, --source-only to make it "
            "fail on other styles, or --method supervised for an unprotected model.",
        )
    return _existing_key(request, protection.purpose, recipe, vault) if protection.purpose else None


def _check_conflicts(request: Request) -> None:
    protection = request.protection
    if not protection.purpose and (request.patch is not None or request.key is not None):
        flag = "--key" if request.patch is None else "--patch"
        raise InputError(
            f"{flag} and {protection.flag} conflict: one marks a model, the other restricts it.", "Give one of them."
        )
    if request.target is not None and not protection.takes_target:
        raise InputError(
            f"{protection.flag} and --target conflict: a {protection.name} run never sees a target.",
            "Give one of them, or report on that data with --against.",
        )
    if request.patches_only and protection.kind is not Kind.MARK:
        raise InputError("--patches-only: it applies only with --patch.", "Add --patch 20, or drop the flag.")
    if request.pattern is not None:
        require_choice("--pattern", request.pattern, PATTERNS)
        if not protection.purpose:
            raise InputError("--pattern: it applies only with --patch.", "Add --patch 20, or drop --pattern.")


def _check_adapting(adapting: Adapting, method: str) -> None:
    if adapting.direction != "target" and not ADAPTERS[method].directed:
        raise InputError("--direction: only nci has one, alone or on top.", f"Drop the flag, or --method {method}.")
    if 1 + len(adapting.more_sources) + adapting.target_labels < ADAPTERS[method].fewest_labelled:
        raise InputError(
            f"--method {method}: it compares labelled domains, and this run has one.",
            "Give a second --source, or add --target-labels.",
        )
    if adapting.direction == "auto" and not adapting.target_labels:
        raise InputError(
            "--direction auto: it compares each domain's accuracy alone, which needs the target's labels.",
            "Add --target-labels, or drop --direction.",
        )
    if adapting.direction == "auto" and world_size() > 1:
        raise InputError("--direction auto: several processes might disagree.", "Run it in one, then name its choice.")


def given_or_kept(given: Path | None, vault: Vault, purpose: Purpose, if_another_purpose: str) -> Key | None:
    """The key of `--key`, or else the one that the output's folder holds. The two must not differ."""
    read = read_authorization_key if purpose == "authorization" else read_ownership_key
    kept = None
    if os.path.lexists(vault.key):
        kept = read(vault.key, "Keys are never overwritten, so choose another --out.")
    key = read(given, if_another_purpose) if given else kept
    if kept and key != kept:
        raise InputError(
            f"--key {given}: {vault.key} holds a different key, and keys are never overwritten.",
            "Choose another --out.",
        )
    return key


def _existing_key(request: Request, purpose: Purpose, recipe: Recipe, vault: Vault) -> Key | None:
    key = given_or_kept(request.key, vault, purpose, f"Make one with 'ntlguard keygen --purpose {purpose}'.")
    if key is None:
        return None
    for name, asked in (("patch", request.patch), ("pattern", request.pattern), ("size", recipe.chosen.get("size"))):
        if asked is not None and asked != getattr(key, name):
            raise InputError(
                f"--{name} {asked}: the key {request.key or vault.key} was made for {name} {getattr(key, name)}, "
                "and keys are never overwritten.",
                f"Use --{name} {getattr(key, name)}, or start a new key with another "
                f"--out{' and no --key' if request.key else ''}.",
            )
    return key
