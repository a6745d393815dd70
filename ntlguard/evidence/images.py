"""The images that a verification shows the suspect: of `--data`, of the run's own data, or those of the reference."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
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
from ntlguard.evidence.patches.queries import PROBES, require_probes
from ntlguard.evidence.reference import Reference
from ntlguard.models.diagnosis import SAMPLE_IMAGES
from ntlguard.suspects.base import Suspect

KEPT = "the private folder"
METERED_SAMPLE = 48


class TestImages:
    """Nothing is read before it is needed."""

    __test__ = False

    def __init__(
        self, data: PathLike | None, recorded: Callable[[], str] | None, kept: Reference | None, size: int
    ) -> None:
        """`size` is the key's. `kept` is a reference that has images. Without `recorded`, only those are taken."""
        self._data, self._recorded, self._kept, self.size = data, recorded, kept, size
        self._framed: Dataset | None = None
        self.name = KEPT
        """Of the images, once any but the reference's were read."""
        self.shown: dict[str, Labelled] = {}
        """What the tests have taken, by its use, for a bundle."""
        self.names: dict[str, tuple[str, ...]] = {}
        """The classes of their labels, likewise."""
        self.unsalted = False
        """Whether a test has taken any that no salt covers."""

    @cached_property
    def for_probes(self) -> "TestImages":
        """Without `--data`, the reference's. The run's own data, which its owner could swap, only measures accuracy."""
        kept = self._kept
        if self._data is None and self._recorded and kept and kept.images and len(kept.images) >= PROBES:
            return TestImages(None, None, kept, self.size)
        return self

    @cached_property
    def found(self) -> Dataset | Folder:
        if self._data is not None:
            found = load_with_any_labels(self._data, "--data")
        elif self._kept is None:
            assert self._recorded is not None
            found = load_with_any_labels(self._recorded(), "--data")
        else:
            found = self._of_reference()
            with suppress(NtlguardError):
                # The model's own answers are better than labels that are absent, or are not its classes.
                if self._kept.about.labelled and self._recorded:
                    found = load_data(self._recorded(), "--data")
        self.name = found.name
        return found

    def _of_reference(self) -> Dataset:
        assert self._kept and self._kept.about.spec and self._kept.images
        return as_dataset(self._kept.images, KEPT, self._kept.about.spec.classes)

    def classes(self) -> tuple[str, ...]:
        """For a suspect that names none."""
        spec = self._kept and self._kept.about.spec
        return spec.classes if spec and (self._data is None or not self.labelled) else self.found.classes

    @property
    def labelled(self) -> bool:
        """Whether an accuracy on them would mean anything."""
        classes, about = self.found.classes, self._kept.about if self._kept else None
        if about is None or about.spec is None or classes == NO_CLASSES:
            return classes != NO_CLASSES
        return about.labelled if self.found.name == KEPT else len(unmatched(classes, about.spec.classes)) < len(classes)

    def ordinary(self, reference: Reference, most: int) -> Tensor | None:
        """For the scores test, as the reference sees them. They need no labels. None: its own."""
        assert reference.about.spec is not None
        if self._data is None:
            return None
        framing, self.unsalted = reference.about.spec.preprocessing, True
        data = framed(self.found, framing, most_training=most)
        test = data.test.sample(most)
        splits = test, data.train.sample(most - len(test))
        images = torch.cat([prepare(split, framing.shape).images for split in splits if len(split)])
        self.shown[reference.salt] = Labelled(images, torch.zeros(len(images), dtype=torch.long))
        return images

    def dataset(self, suspect: Suspect) -> Dataset:
        """For the patch test and the accuracies, as the suspect sees them at the key's size."""
        if self._framed is None:
            framing = Framing(size=self.size) if self.found.name == KEPT else suspect.preprocessing.at(self.size)
            self._framed = framed(self.found, framing, most_training=SAMPLE_IMAGES)
        return self._framed

    def held_out(self, suspect: Suspect) -> Split:
        """Those of the classes that the suspect names; all of them if it seems to have renamed its classes."""
        data = self.dataset(suspect)
        known, held_out = positions(data.classes, suspect.classes) != NO_MATCH, with_enough_probes(data)
        if 2 * known.sum() > min(len(data.classes), len(suspect.classes)):
            held_out = held_out.take(known[held_out.labels].nonzero()[0])
        if not len(held_out):
            raise InputError(
                f"--data {data.name}: no held-out image is of the suspect's classes.", "Give data of its domain."
            )
        return held_out if len(held_out) <= suspect.most_images else held_out.round_robin(suspect.most_images)

    def probes(self, suspect: Suspect) -> Labelled:
        source = self.for_probes
        self.shown["probes"] = probes_of(source.held_out(suspect), self.size, f"--data {source.name}")
        self.unsalted |= source.name != KEPT
        return self.shown["probes"]

    def probe_classes(self, suspect: Suspect) -> tuple[str, ...]:
        return self.names.setdefault("probes", self.for_probes.dataset(suspect).classes)

    def judged(self, suspect: Suspect) -> Labelled | None:
        """For the accuracies: as many as the suspect may still be shown twice. None where there are none."""
        held_out = self.held_out(suspect)
        if suspect.queries_left < 2 * len(held_out):
            held_out = held_out.round_robin(int(suspect.queries_left) // 2)
        if len(held_out) and self.labelled:
            self.shown["judged"] = prepare(held_out, self.size)
        return self.shown.get("judged")

    def label_classes(self, suspect: Suspect) -> tuple[str, ...]:
        """Of the judged images."""
        return self.names.setdefault("labels", self.dataset(suspect).classes)

    def sample(self, suspect: Suspect) -> Labelled | None:
        """To choose a way of feeding by. None where no images have labels, or the model's own answers."""
        data = self._to_sample(suspect)
        count = METERED_SAMPLE if suspect.metered else SAMPLE_IMAGES
        split = data.train if len(data.train) else data.test
        if data.classes == NO_CLASSES:
            return None
        self.shown["sample"] = prepare(split.round_robin(count), self.size)
        return self.shown["sample"]

    def sample_classes(self, suspect: Suspect) -> tuple[str, ...]:
        return self.names.setdefault("sample", self._to_sample(suspect).classes)

    def _to_sample(self, suspect: Suspect) -> Dataset:
        source = self.for_probes
        return self._of_reference() if self._kept and source.found.classes == NO_CLASSES else source.dataset(suspect)


def with_enough_probes(data: Dataset) -> Split:
    """The held-out images, or all where those are too few. The test is as exact on training images."""
    if len(data.test) >= PROBES or data.train.images.shape[1:] != data.test.images.shape[1:]:
        return data.test
    splits = data.test, data.train.round_robin(SAMPLE_IMAGES)
    return Split(
        np.concatenate([np.asarray(split.images) for split in splits]),
        np.concatenate([split.labels for split in splits]),
    )


def probes_of(held_out: Split, size: int, origin: str) -> Labelled:
    """Going round the classes. Files without labels may be sorted by class, so of those the probes are spread out."""
    require_probes(held_out, origin)
    if len(np.unique(held_out.labels)) == 1:
        held_out = held_out.take(np.random.default_rng(0).permutation(len(held_out)))
    return prepare(held_out.round_robin(PROBES), size)


def as_dataset(images: Labelled, name: str, classes: tuple[str, ...]) -> Dataset:
    split = Split(images.images.permute(0, 2, 3, 1).numpy(), images.labels.numpy())
    return Dataset(name=name, classes=classes, train=split.take(slice(0)), test=split)
