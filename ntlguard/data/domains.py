"""Data sets beside the first one, numbered by its classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike
from ntlguard.core.framing import Framing
from ntlguard.core.progress import note
from ntlguard.data.classes import NO_MATCH, listing, positions, relabel, renumbered, unmatched
from ntlguard.data.dataset import NO_CLASSES, UNLABELLED, Dataset, HeldOut
from ntlguard.data.folder import Folder
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data, locate


def require_other_data(name: PathLike, flag: str, first: PathLike, first_flag: str) -> None:
    if locate(name, flag) == locate(first, first_flag):
        raise InputError(f"{flag}: it is the same data as {first_flag}.", "Give another domain.")


def with_training_images(found: Dataset | Folder, framing: Framing, flag: str) -> Dataset:
    data = framed(found, framing)
    if not len(data.train):
        raise InputError(f"{flag} {data.name}: its training split is empty.", "Give a folder with train/ in it.")
    return data


def matched(name: PathLike, flag: str, classes: Sequence[str], framing: Framing) -> Dataset:
    """Less the images of other classes."""
    found = with_training_images(load_data(name, flag), framing, flag)
    data = renumbered(found, classes, f"{flag} {found.name}")
    if len(np.unique(data.test.labels)) < 2:
        raise InputError(
            f"{flag} {data.name}: its held-out images share only one class with the model, so accuracy on them shows "
            "nothing.",
            "Use data that shares at least two.",
        )
    if left_out := unmatched(found.classes, classes):
        note(f"Leaving out the classes of {data.name} that the model lacks: {listing(left_out)}.")
    return data


def unlabelled(name: PathLike, flag: str, classes: Sequence[str], framing: Framing) -> Dataset:
    """All its images, since dropping a class would read the labels. Only held-out labels are kept, to score by."""
    data = with_training_images(load_data(name, flag, needs_labels=False), framing, flag)
    known = positions(data.classes, classes)[data.test.labels]
    train = replace(data.train, labels=np.full(len(data.train), UNLABELLED))
    test = replace(data.test, labels=np.where(known == NO_MATCH, UNLABELLED, known))
    if data.classes != NO_CLASSES and (strangers := unmatched(data.classes, classes)):
        note(f"Not scoring the classes of {data.name} that the model lacks: {listing(strangers)}.")
    return replace(data, classes=tuple(classes), train=train, test=test)


def held_out(name: PathLike, classes: Sequence[str], framing: Framing) -> HeldOut:
    other = framed(load_data(name, "--against"), framing, most_training=0)
    test = relabel(other.test, other.classes, classes, f"--against {other.name}")
    if left_out := unmatched(other.classes, classes):
        note(f"Not scoring the classes of {other.name} that the model lacks: {listing(left_out)}.")
    return HeldOut(other.name, test)
