"""Fetch a named data set: the Hugging Face copy first, torchvision's second."""

import hashlib
import http.client
import io
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image

from ntlguard.core.errors import MachineError, brief
from ntlguard.core.files import writing
from ntlguard.core.hub import hub_file
from ntlguard.core.progress import note
from ntlguard.data.catalogue import Entry, HubCopy
from ntlguard.data.dataset import Dataset, Split

# Of a set without a test split, the images whose hash is a multiple of this are held out.
ONE_TEST_IMAGE_IN = 5


def download(entry: Entry, cache: Path) -> Dataset:
    """Work in a scratch folder, so that a failure leaves nothing behind."""
    assert entry.hub is not None
    failures = []
    with writing(cache), tempfile.TemporaryDirectory(dir=cache, prefix=".download-") as scratch:
        for source, fetch in (("Hugging Face", _from_hub), ("torchvision", _from_torchvision)):
            if source == "torchvision" and not entry.torchvision:
                continue
            note(f"Downloading {entry.name} through {source}.")
            try:
                train, test = fetch(entry, Path(scratch))
                return Dataset(name=entry.name, classes=entry.classes, train=train, test=test)
            except (OSError, http.client.HTTPException, RuntimeError, ValueError, KeyError, EOFError) as error:
                failures.append(f"{source}: {brief(error)}")
    raise MachineError(
        f"{entry.name}: the download failed ({'; '.join(failures)}).",
        f"Check the network and try again, or put {entry.name}.npz in a folder and point NTLGUARD_DATA to it.",
    )


def _from_hub(entry: Entry, scratch: Path) -> tuple[Split, Split]:
    hub = entry.hub
    assert hub is not None
    train, encoded = _read_parquet(_fetch(hub, hub.train, scratch), hub, len(entry.classes))
    if hub.test:
        return train, _read_parquet(_fetch(hub, hub.test, scratch), hub, len(entry.classes))[0]
    held_out = np.array([int(hashlib.sha256(file).hexdigest(), 16) % ONE_TEST_IMAGE_IN == 0 for file in encoded])
    return train.take(np.flatnonzero(~held_out)), train.take(np.flatnonzero(held_out))


def _fetch(hub: HubCopy, file: str, scratch: Path) -> Path:
    # Not into the Hub's cache: the set is kept as an .npz file, and a bad download must leave nothing behind.
    return hub_file(hub.repository, file, repo_type="dataset", revision=hub.revision, local_dir=scratch)


def _read_parquet(path: Path, hub: HubCopy, classes: int) -> tuple[Split, list[bytes]]:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(path, filters=[("domain", "=", hub.domain)] if hub.domain else None)
    encoded = [cell["bytes"] for cell in table[hub.image_column].to_pylist()]
    labels = np.array(table["label"].to_pylist(), dtype=np.int64)
    if labels.min() < 0 or labels.max() >= classes:
        raise ValueError(f"{path.name} has labels outside 0 to {classes - 1}")
    return _stack([Image.open(io.BytesIO(file)) for file in encoded], labels.tolist()), encoded


def _from_torchvision(entry: Entry, scratch: Path) -> tuple[Split, Split]:
    import torchvision.datasets

    source = getattr(torchvision.datasets, entry.torchvision or "")
    splits = []
    for part in ("train", "test"):
        which = {"split": part} if entry.torchvision in ("SVHN", "STL10") else {"train": part == "train"}
        with redirect_stdout(sys.stderr):
            images, labels = zip(*source(scratch, download=True, **which), strict=True)
        splits.append(_stack(list(images), list(labels)))
    return splits[0], splits[1]


def _stack(pictures: list[Image.Image], labels: list[int]) -> Split:
    mode = "L" if all(picture.mode == "L" for picture in pictures) else "RGB"
    width, height = pictures[0].size
    images = np.empty((len(pictures), height, width, len(mode)), np.uint8)
    for image, picture in zip(images, pictures, strict=True):
        image[:] = np.asarray(picture.convert(mode).resize((width, height))).reshape(image.shape)
        picture.close()
    return Split(images, np.array(labels, dtype=np.int64))
