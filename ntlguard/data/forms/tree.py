"""A folder of class folders, perhaps within splits, or a flat folder of images."""

import os
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_CLASSES, MAX_FOLDER_IMAGES
from ntlguard.core.progress import note
from ntlguard.data.classes import listing
from ntlguard.data.dataset import NO_CLASSES
from ntlguard.data.images import KINDS, contents, images_under
from ntlguard.data.layout import ROLES, Layout, Part, Role, layout_of, role_in

EXPECTED = "Put each class's images in a folder of its name, as in train/cat/1.jpg and val/cat/2.jpg."


def read_tree(root: Path, origin: str) -> Layout:
    """`origin` is the flag and the name to blame."""
    folders = _with_images(root)
    splits = _splits(folders)
    if not splits:
        _warn_of_splits(folders, root)
        return layout_of([(ROLES.get(root.name.casefold(), "train"), _part(root, origin))], origin)
    for empty in (folder for folder in contents(root)[0] if folder not in folders and folder.name.casefold() in ROLES):
        if all((role == "train") != (ROLES[empty.name.casefold()] == "train") for role in splits.values()):
            raise InputError(f"{origin}{os.sep}{empty.name}: it is empty of images ({KINDS}).", EXPECTED)
    parts = [(role, _part(_unwrapped(folder), origin)) for folder, role in splits.items()]
    if unused := [folder.name for folder in folders if folder not in splits]:
        note(f"Not using {listing(unused)} in {root}.")
    return layout_of(parts, origin)


def _splits(folders: list[Path]) -> dict[Path, Role]:
    """A class can be called `train` too, or `test tube`."""
    named = {folder: ROLES[folder.name.casefold()] for folder in folders if folder.name.casefold() in ROLES}
    both = "train" in named.values() and len(set(named.values())) > 1
    if sum((len(named) == len(folders), both, any(map(_with_images, named)))) >= 2:  # No one sign is enough.
        return named
    loosely = {folder: role for folder in folders if (role := role_in(folder.name))}
    classes = [(role, {inner.name for inner in _with_images(_unwrapped(folder))}) for folder, role in loosely.items()]
    alike = any(len(one & other) > 1 for role, one in classes for later, other in classes if role == "train" != later)
    return loosely if alike else {}


def _warn_of_splits(folders: list[Path], root: Path) -> None:
    inner = Counter(subfolder.name for folder in folders for subfolder in contents(folder)[0])
    if len(shared := sorted(name for name, count in inner.items() if count == len(folders) > 1)) > 1:
        note(
            f"Warning: the classes of {root} are taken to be {listing([folder.name for folder in folders])}, and "
            f"each holds {listing(shared)}. If those are the classes, give one of these folders, or name them train "
            "and val."
        )


def _unwrapped(folder: Path) -> Path:
    """Unpacking often gives seg_train/seg_train."""
    return folder / folder.name if _with_images(folder) == [folder / folder.name] else folder


def _with_images(folder: Path) -> list[Path]:
    return [inner for inner in contents(folder)[0] if any(images_under(inner))]


def _class_name(folder: Path) -> str:
    """macOS spells accents apart from their letters, and old archives hold names that are not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(folder.name).decode(errors="backslashreplace"))


def _part(folder: Path, origin: str) -> Part:
    folders, loose = contents(folder)
    if len(folders) > MAX_CLASSES:
        raise InputError(f"{origin}: it has {len(folders):,} class folders.", f"Use at most {MAX_CLASSES:,}.")
    files: dict[str, list[str]] = {}
    room = MAX_FOLDER_IMAGES + 1  # One too many is enough to refuse them.
    for inner in folders:
        if found := [str(file) for file in islice(images_under(inner), room)]:
            files.setdefault(_class_name(inner), []).extend(found)
        room -= len(found)
    if not files and not loose:
        raise InputError(f"{origin}: it is empty of images ({KINDS}).", EXPECTED)
    if files and loose:
        note(f"Skipping the images of {folder} that are in no class folder: {listing([file.name for file in loose])}.")
    return Part(str(folder), files or {NO_CLASSES[0]: list(map(str, loose))})
