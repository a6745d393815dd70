"""Which files are training or held-out images, and of which class. Nothing is decoded."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_CLASSES, MAX_FOLDER_IMAGES
from ntlguard.core.progress import note
from ntlguard.data.classes import canonical, listing, unmatched
from ntlguard.data.dataset import NO_CLASSES

Role = Literal["train", "test", "val"]
ROLES: dict[str, Role] = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "val", "valid": "val", "validation": "val",
}  # fmt: skip


@dataclass(frozen=True)
class Part:
    name: str
    """It stands for these files from one run to the next."""
    files: dict[str, list[str]]
    """By class name."""

    @property
    def labelled(self) -> bool:
        return NO_CLASSES[0] not in self.files

    def without_labels(self) -> "Part":
        return Part(self.name, {NO_CLASSES[0]: [file for files in self.files.values() for file in files]})


@dataclass(frozen=True, kw_only=True)
class Layout:
    classes: tuple[str, ...]
    train: Part | None
    test: Part | None
    """None: `train` is still to be split."""


def role_in(name: str) -> Role | None:
    """That of a name such as `val`, `seg_train` or `test-00000-of-00001`."""
    roles = {ROLES[word] for word in re.findall("[a-z]+", canonical(name)) if word in ROLES}
    return roles.pop() if len(roles) == 1 else None


def layout_of(parts: Iterable[tuple[Role, Part]], origin: str, order: Sequence[str] = ()) -> Layout:
    """From the splits that there are. The classes are in this `order`, or else in that of torchvision's ImageFolder."""
    by_role = dict(reversed(list(parts)))
    train, held_out = by_role.get("train"), [by_role[role] for role in ("test", "val") if role in by_role]
    if not train and not held_out[0].labelled:  # Without labels it can judge nothing.
        train = held_out.pop(0)
    if train and not train.labelled:
        train, held_out = train.without_labels(), [part.without_labels() for part in held_out]
    # A contest hides the labels of its test images, often in a folder that looks like a class.
    known = list(train.files) if train else []
    test = next(
        (part for part in held_out if not train or len(unmatched(list(part.files), known)) < len(part.files)), None
    )
    for part in held_out[: held_out.index(test) if test else None]:
        note(f"Not using {part.name}: its images ({listing(list(part.files))}) are of no class of the training images.")
    if test and not test.labelled:
        test = test.without_labels()
    used = [part for part in (train, test) if part]
    if any(sum(map(len, part.files.values())) > MAX_FOLDER_IMAGES for part in used):
        raise InputError(f"{origin}: it holds over {MAX_FOLDER_IMAGES:,} images.", "Use fewer.")
    names = {name for part in used for name in part.files}
    if len(names) > MAX_CLASSES:
        raise InputError(f"{origin}: it has {len(names):,} classes.", f"Use at most {MAX_CLASSES:,}.")
    return Layout(
        classes=tuple(order) if order and names <= set(order) else tuple(sorted(names)), train=train, test=test
    )


def layout_of_rows(rows: Iterable[tuple[Role, str, str]], name: str, origin: str, order: Sequence[str] = ()) -> Layout:
    """Each row is a file's split, its class and its path."""
    parts: dict[Role, Part] = {}
    for role, label, file in rows:
        parts.setdefault(role, Part(f"the {role} rows of {name}", {})).files.setdefault(label, []).append(file)
    return layout_of(parts.items(), origin, order)
