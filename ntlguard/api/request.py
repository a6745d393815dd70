"""A training command's flags, and the checks on them that need no data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import PathLike
from ntlguard.core.launch import world_size
from ntlguard.core.recipes import Recipe
from ntlguard.core.workspace import Workspace
from ntlguard.keys.key import PATTERNS, Key, read_authorization_key, read_ownership_key
from ntlguard.methods import ADAPTERS, METHODS
from ntlguard.models.description import Description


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
    resume: bool
    init: PathLike | None
    described: Description
    sections: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Flags of one command only, as the settings that they stand for."""
    first_phase: Path | None = None
    """No flag: where `reproduce` keeps a first phase that other runs have too."""


@dataclass(frozen=True, kw_only=True)
class Adapting:
    more_sources: Sequence[PathLike]
    target_labels: bool
    direction: PathLike


@dataclass(frozen=True, kw_only=True)
class Request:
    """The task flags, as given."""

    source: PathLike
    lock: bool = False
    target: PathLike | None = None
    source_only: bool = False
    against: Sequence[PathLike] = ()
    patch: int | None = None
    pattern: str | None = None
    key: Path | None = None
    adapting: Adapting | None = None

    @property
    def needs_key(self) -> bool:
        return self.lock or self.patch is not None or self.key is not None

    @property
    def source_flag(self) -> str:
        return "--domain" if self.lock else "--source"

    @property
    def purpose(self) -> str:
        return "authorization" if self.lock else "ownership"

    def task(self, pattern: str) -> str:
        """As the recipes name it."""
        if self.adapting:
            return "adapt"
        if self.needs_key:
            return "lock" if self.lock else pattern
        return "source-only" if self.source_only else "none" if self.target is None else "target"


def check_request(request: Request, recipe: Recipe, workspace: Workspace) -> Key | None:
    """The cheap checks, so that a slip never waits for a download. Returns the key that exists already, if any."""
    method = recipe.resolve(data="glyphs", task=request.task("keyed")).method
    if request.adapting:
        _check_adapting(request.adapting, method)
    else:
        _check_task(request, method)
    return _existing_key(request, recipe, workspace) if request.needs_key else None


def _check_adapting(adapting: Adapting, method: str) -> None:
    require_choice("--method", method, ADAPTERS)
    if adapting.direction != "target" and method != "nci":
        raise InputError(f"--direction: only nci has one. Drop the flag, or --method {method}.")
    if adapting.direction == "auto" and not adapting.target_labels:
        raise InputError(
            "--direction auto: it compares each domain's accuracy alone, which needs the target's labels. "
            "Add --target-labels, or drop --direction."
        )
    if adapting.direction == "auto" and world_size() > 1:
        raise InputError("--direction auto: several processes might disagree. Run it in one, then name its choice.")


def _check_task(request: Request, method: str) -> None:
    require_choice("--method", method, METHODS)
    restriction = "--source-only" if request.source_only else None if request.target is None else "--target"
    if restriction and request.needs_key:
        flag = "--key" if request.patch is None else "--patch"
        raise InputError(
            f"{flag} and {restriction} conflict: one marks a model, the other restricts it. Give one of them."
        )
    if request.source_only and request.target is not None:
        raise InputError(
            "--source-only and --target conflict: a source-only run never sees a target. "
            "Give one of them, or report on that data with --against."
        )
    if request.pattern is not None:
        require_choice("--pattern", request.pattern, PATTERNS)
        if not request.needs_key:
            raise InputError("--pattern: it applies only with --patch. Add --patch 20, or drop --pattern.")
    if not restriction and not request.needs_key and METHODS[method].protects:
        raise InputError(
            "No task was given. Add --patch 20 to mark the model, --target DATA to make it fail on that data, "
            "--source-only to make it fail on other styles, or --method supervised for an unprotected model."
        )


def _existing_key(request: Request, recipe: Recipe, workspace: Workspace) -> Key | None:
    read = read_authorization_key if request.lock else read_ownership_key
    kept = None
    if os.path.lexists(workspace.key):
        kept = read(workspace.key, "Keys are never overwritten, so choose another --out.")
    key = read(request.key, f"Make one with 'ntlguard keygen --purpose {request.purpose}'.") if request.key else kept
    if key is None:
        return None
    if kept and key != kept:
        raise InputError(
            f"--key {request.key}: {workspace.key} holds a different key, and keys are never overwritten. "
            "Choose another --out."
        )
    for name, asked in (("patch", request.patch), ("pattern", request.pattern), ("size", recipe.chosen.get("size"))):
        if asked is not None and asked != getattr(key, name):
            raise InputError(
                f"--{name} {asked}: the key {request.key or workspace.key} was made for {name} {getattr(key, name)}, "
                f"and keys are never overwritten. Use --{name} {getattr(key, name)}, or start a new key with "
                f"another --out{' and no --key' if request.key else ''}."
            )
    return key
