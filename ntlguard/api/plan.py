"""Everything about a training run that can be checked before it starts."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ntlguard.augment.pixels import require_fits
from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import PathLike
from ntlguard.core.progress import note
from ntlguard.core.recipes import Recipe
from ntlguard.core.settings import Settings
from ntlguard.core.workspace import Workspace
from ntlguard.data.classes import listing, relabel, unmatched
from ntlguard.data.dataset import Dataset
from ntlguard.data.lookup import load_data, locate
from ntlguard.keys.key import PATTERNS, Key, new_key, read_ownership_key
from ntlguard.methods import METHODS
from ntlguard.ownership.probing import require_probes


@dataclass(frozen=True, kw_only=True)
class Request:
    """The task flags, as given."""

    source: PathLike
    target: PathLike | None
    patch: int | None
    pattern: str | None
    key: Path | None

    @property
    def ownership(self) -> bool:
        return self.patch is not None or self.key is not None


@dataclass(frozen=True, kw_only=True)
class Plan:
    settings: Settings
    source: Dataset
    target: Dataset | None
    """Numbered by the source's classes."""
    key: Key | None


def make_plan(request: Request, recipe: Recipe, workspace: Workspace) -> Plan:
    """Cheap checks come first, so that a slip never waits for a download. No output is touched."""
    _check_task(request, recipe.resolve(data="glyphs", task="none").method)
    key = _existing_key(request, recipe, workspace) if request.ownership else None
    if request.target is not None and locate(request.target, "--target") == locate(request.source, "--source"):
        raise InputError("--target: it is the same data as --source. Give the domain on which the model should fail.")

    source = load_data(request.source, "--source")
    if len(np.unique(source.train.labels)) < 2:
        raise InputError(f"--source {source.name}: its training images are all of one class. Give at least two.")
    target = None if request.target is None else _matched_target(request.target, source)
    pattern = key.pattern if key else request.pattern or "keyed"
    task = pattern if request.ownership else "target" if target else "none"
    settings = recipe.resolve(data=source.kind, task=task)
    if key and key.size != settings.size:
        note(f"Training at the key's {key.size} px. Without a key, this data would get {settings.size} px.")
        settings = settings.model_copy(update={"size": key.size})
    if task == "keyed":
        require_probes(source.test, f"--source {source.name}")
    for data in filter(None, (source, target)):
        require_fits(data.train, settings.size, data.name)
        require_fits(data.test, settings.size, data.name)
    if key is None and request.patch is not None:
        key = new_key(purpose="ownership", pattern=pattern, patch=request.patch, size=settings.size)
    return Plan(settings=settings, source=source, target=target, key=key)


def _check_task(request: Request, method: str) -> None:
    require_choice("--method", method, METHODS)
    if request.target is not None and request.ownership:
        flag = "--key" if request.patch is None else "--patch"
        raise InputError(f"{flag} and --target conflict: one marks a model, the other restricts it. Give one of them.")
    if request.pattern is not None:
        require_choice("--pattern", request.pattern, PATTERNS)
        if not request.ownership:
            raise InputError("--pattern: it applies only with --patch. Add --patch 20, or drop --pattern.")
    if request.target is None and not request.ownership and METHODS[method].protects:
        raise InputError(
            "No task was given. Add --patch 20 to mark the model, --target DATA to make it fail on that data, "
            "or --method supervised for an unprotected model."
        )


def _existing_key(request: Request, recipe: Recipe, workspace: Workspace) -> Key | None:
    kept = read_ownership_key(workspace.key) if os.path.lexists(workspace.key) else None
    key = read_ownership_key(request.key) if request.key else kept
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


def _matched_target(name: PathLike, source: Dataset) -> Dataset:
    target = load_data(name, "--target")
    train, test = (
        relabel(split, target.classes, source.classes, f"--target {target.name}")
        for split in (target.train, target.test)
    )
    if len(np.unique(test.labels)) < 2:
        raise InputError(
            f"--target {target.name}: its held-out images share only one class with --source, so accuracy on them "
            "cannot show a restriction. Use data that shares at least two."
        )
    if left_out := unmatched(target.classes, source.classes):
        note(f"Leaving out the target's classes that the source lacks: {listing(left_out)}.")
    return replace(target, classes=source.classes, train=train, test=test)
