"""Image files as a data set."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ntlguard.core.errors import InputError
from ntlguard.core.framing import Framing
from ntlguard.core.progress import note
from ntlguard.data.cache import Fit, decode_all, picture_digest
from ntlguard.data.dataset import Dataset, Mapped, Split, kind_of, round_robin
from ntlguard.data.images import UnreadableImage, decode, require_readable, warn_of_depth
from ntlguard.data.layout import Layout, Part

HELD_OUT_ONE_IN = 5
_KIND_SAMPLE = 64


def is_held_out(digest: bytes) -> bool:
    """By content, so that a picture stays on its side when files are added, renamed or copied."""
    return int(digest, 16) % HELD_OUT_ONE_IN == 0


@dataclass(frozen=True, kw_only=True)
class Folder:
    """Listed, but not yet decoded: that needs the model's size."""

    name: str
    flag: str
    layout: Layout
    named_classes: bool
    unpacked: Path | None = None
    """Where the files lie, if they came out of an archive or a table."""
    needs_held_out: bool = True

    @property
    def classes(self) -> tuple[str, ...]:
        return self.layout.classes

    @property
    def kind(self) -> str:
        return kind_of(self.pictures(), self.classes if self.named_classes else ())

    def pictures(self) -> Iterator[NDArray[np.uint8]]:
        """A few of the training images, as they are."""
        files = self._listed(self.layout.train or self.layout.test)[0]
        for file in files[:: max(1, len(files) // _KIND_SAMPLE)]:
            with suppress(UnreadableImage):  # It is named later, with the others.
                picture = decode(Path(file))
                if self.layout.test or not is_held_out(picture_digest(picture)):
                    yield picture

    def _listed(self, part: Part | None) -> tuple[list[str], NDArray[np.int64]]:
        numbers = {name: number for number, name in enumerate(self.classes)}
        groups = part.files if part else {}
        labels = np.array([numbers[name] for name in groups], np.int64)
        counts = np.array([len(files) for files in groups.values()], np.int64)
        return [file for files in groups.values() for file in files], labels.repeat(counts)

    def decoded(self, framing: Framing, fit: Fit, most_training: int | None = None) -> Dataset:
        """With `most_training`, only so many of the training images are needed."""
        layout = self.layout
        problems: list[str] = []

        def read(part: Part | None, most: int | None = None) -> tuple[Split, list[str]]:
            files, labels = self._listed(part)
            if most is not None:
                chosen = round_robin(labels, most)
                files, labels = [files[index] for index in chosen], labels[chosen]
            found = decode_all(f"{part.name if files and part else ''} {most}", files, framing, fit)
            problems.extend(found.problems)
            return Split(Mapped(found.pixels, found.digests, np.arange(len(files))), labels), files

        train, training_files = read(layout.train, most_training if layout.test else None)
        test, test_files = read(layout.test)
        require_readable(
            [problem.replace(str(self.unpacked), self.name) if self.unpacked else problem for problem in problems]
        )
        warn_of_depth(training_files or test_files)
        if layout.test is None:
            train, test = self._split(train)
        elif most_training is None:
            self._warn_of_overlap(train, test, test_files)
        return Dataset(name=self.name, classes=self.classes, train=train, test=test, named_classes=self.named_classes)

    def _split(self, whole: Split) -> tuple[Split, Split]:
        digests = _digests(whole)
        held_out = np.fromiter(map(is_held_out, digests), bool, len(whole))
        # A class that lost all its pictures gets one back, unless that is its only one. Training warns of those.
        for label in np.setdiff1d(whole.labels, whole.labels[~held_out]):
            if len(pictures := np.unique(digests[whole.labels == label])) > 1:
                held_out[digests == pictures[0]] = False
        if not held_out.any() and self.needs_held_out:
            raise InputError(
                f"{self.flag} {self.name}: about one image in {HELD_OUT_ONE_IN} is held out, and of these "
                f"{len(whole)} that leaves none.",
                "Add images, or make train/ and val/ folders.",
            )
        note(f"{self.name} has no val/ or test/, so {held_out.sum():,} of its {len(whole):,} images are held out.")
        return whole.take(np.flatnonzero(~held_out)), whole.take(np.flatnonzero(held_out))

    def _warn_of_overlap(self, train: Split, test: Split, test_files: list[str]) -> None:
        if len(twice := np.flatnonzero(np.isin(_digests(test), _digests(train)))):
            note(
                f"Warning: {len(twice):,} of the {len(test):,} held-out images also stand among the training images, "
                f"which flatters every accuracy: {'; '.join(test_files[index] for index in twice[:3])}"
                f"{'; ...' if len(twice) > 3 else '.'}"
            )


def _digests(split: Split) -> NDArray[np.bytes_]:
    assert isinstance(split.images, Mapped)
    return split.images.digests[split.images.rows]
