"""Everything about a training run that can be checked before it starts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ntlguard.api.init import in_order_of, open_init
from ntlguard.augment.framing import framed
from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import PathLike
from ntlguard.core.framing import Framing
from ntlguard.core.progress import note
from ntlguard.core.recipes import Recipe
from ntlguard.core.settings import Settings
from ntlguard.core.workspace import Workspace
from ntlguard.data.classes import listing, relabel, unmatched
from ntlguard.data.dataset import Dataset, HeldOut
from ntlguard.data.folder import Folder
from ntlguard.data.lookup import load_data, locate
from ntlguard.keys.key import DEFAULT_PATCH, PATTERNS, Key, new_key, read_authorization_key, read_ownership_key
from ntlguard.methods import METHODS
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import Description
from ntlguard.ownership.probing import require_probes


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
        if self.needs_key:
            return "lock" if self.lock else pattern
        return "source-only" if self.source_only else "none" if self.target is None else "target"


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: str
    settings: Settings
    source: Dataset
    target: Dataset | None
    """Numbered by the source's classes."""
    against: dict[str, HeldOut]
    """By the name that the user gave."""
    key: Key | None
    start: Classifier | None
    """The user's own model, which stays as it is."""


def make_plan(request: Request, recipe: Recipe, key: Key | None, init: Path | None, described: Description) -> Plan:
    """`key` is the one that exists already, if any. No output is touched."""
    flag = request.source_flag
    others = [("--target", request.target), *(("--against", name) for name in request.against)]
    for other_flag, name in others:
        if name is not None and locate(name, other_flag) == locate(request.source, flag):
            raise InputError(
                f"{other_flag}: it is the same data as {flag}. Give a domain on which the model should fail."
            )

    found = load_data(request.source, flag)
    if len(found.classes) < 2:
        raise InputError(f"{flag} {found.name}: its images are all of one class, {found.classes[0]}. Give two or more.")
    start = None
    if init is not None:
        chosen = Description(backbone=recipe.chosen.get("backbone"), size=recipe.chosen.get("size"))
        start = open_init(init, described.over(chosen), found)
        recipe = recipe.with_choices(backbone=start.spec.architecture, size=start.spec.preprocessing.size)
    pattern = key.pattern if key else request.pattern or "keyed"
    task = request.task(pattern)
    settings = recipe.resolve(data=found.kind, task=task, init=start is not None)
    if key and key.size != settings.size:
        if start:
            raise InputError(
                f"{init}: it takes {settings.size} px images, and the key was made for {key.size} px. "
                "Correct --size, or start a new key with another --out and no --key."
            )
        note(f"Training at the key's {key.size} px. Without a key, this data would get {settings.size} px.")
        settings = settings.model_copy(update={"size": key.size})

    framing = start.spec.preprocessing if start else Framing(size=settings.size)
    source = _trainable(found, framing, flag)
    if len(np.unique(source.train.labels)) < 2:
        raise InputError(f"{flag} {source.name}: its training images are all of one class. Give at least two.")
    if start:
        source = in_order_of(start, source)
    if task == "keyed":
        require_probes(source.test, f"--source {source.name}")
    target = None if request.target is None else _matched_target(request.target, source, framing)
    against = {os.fspath(name): _held_out(name, source, framing) for name in request.against}
    if key is None and request.needs_key:
        patch = request.patch or DEFAULT_PATCH
        key = new_key(purpose=request.purpose, pattern=pattern, patch=patch, size=settings.size)
    return Plan(task=task, settings=settings, source=source, target=target, against=against, key=key, start=start)


def check_request(request: Request, recipe: Recipe, workspace: Workspace) -> Key | None:
    """The cheap checks, so that a slip never waits for a download. Returns the key that exists already, if any."""
    _check_task(request, recipe.resolve(data="glyphs", task="none").method)
    return _existing_key(request, recipe, workspace) if request.needs_key else None


def _trainable(found: Dataset | Folder, framing: Framing, flag: str) -> Dataset:
    data = framed(found, framing)
    if not len(data.train):
        raise InputError(f"{flag} {data.name}: its training split is empty. Give a folder with train/ in it.")
    return data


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


def _held_out(name: PathLike, source: Dataset, framing: Framing) -> HeldOut:
    other = framed(load_data(name, "--against"), framing, most_training=0)
    test = relabel(other.test, other.classes, source.classes, f"--against {other.name}")
    if left_out := unmatched(other.classes, source.classes):
        note(f"Not scoring the classes of {other.name} that the model lacks: {listing(left_out)}.")
    return HeldOut(other.name, test)


def _matched_target(name: PathLike, source: Dataset, framing: Framing) -> Dataset:
    target = _trainable(load_data(name, "--target"), framing, "--target")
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
