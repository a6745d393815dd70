"""The images that a verification shows the suspect: of `--data`, of the run's own data, or those of the reference."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor

from ntlguard.core.errors import InputError, NtlguardError
from ntlguard.core.files import PathLike
from ntlguard.core.framing import Framing
from ntlguard.data.classes import NO_MATCH, positions, unmatched
from ntlguard.data.dataset import NO_CLASSES, Dataset, Split
from ntlguard.data.folder import Folder
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data, load_with_any_labels
from ntlguard.data.pixels import Labelled, prepare
from ntlguard.models.diagnosis import SAMPLE_IMAGES
from ntlguard.ownership.reference import Reference
from ntlguard.ownership.suspects.base import Suspect

KEPT = "the private folder"


class TestImages:
    """Nothing is read before it is needed."""

    __test__ = False

    def __init__(self, data: PathLike | None, recorded: Callable[[], str], kept: Reference | None, size: int) -> None:
        """`size` is the key's. `kept` is a reference that has images."""
        self._data, self._recorded, self._kept, self.size = data, recorded, kept, size
        self._framed: Dataset | None = None

    @cached_property
    def found(self) -> Dataset | Folder:
        if self._data is not None:
            return (load_with_any_labels if self._kept else load_data)(self._data, "--data")
        if self._kept is None:
            return load_data(self._recorded(), "--data")
        with suppress(NtlguardError):
            return load_data(self._recorded(), "--data")
        about, images = self._kept.about, self._kept.images
        assert about.spec is not None and images is not None
        return as_dataset(images, KEPT, about.spec.classes)

    def classes(self) -> tuple[str, ...]:
        """For a suspect that names none."""
        spec = self._kept and self._kept.about.spec
        return spec.classes if spec and (self._data is None or not self.labelled) else self.found.classes

    @property
    def labelled(self) -> bool:
        """Whether an accuracy on them would mean anything."""
        if self._kept is None or self._kept.about.spec is None:
            return True
        if self.found.name == KEPT:
            return self._kept.about.labelled
        classes = self.found.classes
        return classes != NO_CLASSES and len(unmatched(classes, self._kept.about.spec.classes)) < len(classes)

    @property
    def name(self) -> str:
        return KEPT if self._data is None and "found" not in vars(self) else self.found.name

    def ordinary(self, reference: Reference, most: int) -> Tensor:
        """For the scores test, as the reference sees them. They need no labels."""
        assert reference.about.spec is not None and reference.images is not None
        if self._data is None:
            return reference.images.images.expand(-1, 3, -1, -1)
        framing = reference.about.spec.preprocessing
        data = framed(self.found, framing, most_training=most)
        test = data.test.sample(most)
        splits = test, data.train.sample(most - len(test))
        return torch.cat([prepare(split, framing.size).images for split in splits if len(split)])

    def dataset(self, suspect: Suspect) -> Dataset:
        """For the patch test and the accuracies, as the suspect sees them at the key's size."""
        if self._framed is None:
            framing = Framing(size=self.size) if self.found.name == KEPT else suspect.preprocessing.at(self.size)
            self._framed = framed(self.found, framing, most_training=SAMPLE_IMAGES)
        return self._framed

    def held_out(self, suspect: Suspect) -> Split:
        """Those of the classes that the suspect names; all of them if it seems to have renamed its classes."""
        data = self.dataset(suspect)
        known, held_out = positions(data.classes, suspect.classes) != NO_MATCH, data.test
        if 2 * known.sum() > min(len(data.classes), len(suspect.classes)):
            held_out = held_out.take(known[held_out.labels].nonzero()[0])
        if not len(held_out):
            raise InputError(
                f"--data {data.name}: no held-out image is of the suspect's classes.", "Give data of its domain."
            )
        return held_out if len(held_out) <= suspect.most_images else held_out.round_robin(suspect.most_images)

    def sample(self, suspect: Suspect) -> Labelled:
        data = self.dataset(suspect)
        return prepare((data.train if len(data.train) else data.test).round_robin(SAMPLE_IMAGES), self.size)


def as_dataset(images: Labelled, name: str, classes: tuple[str, ...]) -> Dataset:
    split = Split(images.images.permute(0, 2, 3, 1).numpy(), images.labels.numpy())
    return Dataset(name=name, classes=classes, train=split.take(slice(0)), test=split)
