"""Image folders made from a named data set."""

from pathlib import Path

import numpy as np
from PIL import Image

from ntlguard.data.dataset import Split
from ntlguard.data.lookup import load_data


def write_split(folder: Path, split: Split, classes: tuple[str, ...], count: int) -> None:
    """Past the split's own images, each further round of them is rolled by another offset."""
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        turn, index = divmod(number, len(split))
        pixels = np.roll(np.asarray(split.images[index]), divmod(turn, 8), (0, 1))
        Image.fromarray(pixels).save(folder / classes[split.labels[index]] / f"{number:06}.png")


def cifar_folder(folder: Path, images: int | None = None) -> Path:
    """CIFAR-10 as it is, or grown to `images` files, of which a tenth is held out."""
    if not folder.exists():
        data = load_data("cifar10", "data")
        counts = (images - images // 10, images // 10) if images else (len(data.train), len(data.test))
        scratch = folder.with_name(f"{folder.name}.part")
        for name, split, count in zip(("train", "val"), (data.train, data.test), counts, strict=True):
            write_split(scratch / name, split, data.classes, count)
        scratch.rename(folder)
    return folder
