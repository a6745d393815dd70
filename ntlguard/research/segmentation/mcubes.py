"""MCubeS (Liang et al., CVPR 2022), from a folder in its published layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import as_text, read_small
from ntlguard.core.progress import progress
from ntlguard.data.lookup import named_folder

NAME = "mcubes"
CLASSES, UNLABELLED = 20, 255
MODALITIES = {
    "Image": ("polL_color/{}.png",),
    "AoLP": ("polL_aolp_sin/{}.npy", "polL_aolp_cos/{}.npy", "polL_aolp_sin/{}.npy"),
    "DoLP": ("polL_dolp/{}.npy",),
    "NIR": ("NIR_warped/{}.png",),
}
"""The files that make up each one's three channels."""
LABELS, LIST = "GT/{}.png", "list_folder/{}.txt"
# The authors cut this share of the width off the left, where the other cameras' views have no match.
UNMATCHED = 192 / 1224
_REMEDY = (
    "Unpack multimodal_dataset.zip, from the authors of 'Multimodal Material Segmentation', and point NTLGUARD_DATA to "
    "the folder above multimodal_dataset."
)


@dataclass(frozen=True)
class Scenes:
    pixels: Tensor
    """Scenes x modalities x 3 x side x side, from 0 to 255."""
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)


def find_mcubes() -> Path:
    """Return its folder, once every file that its lists name is known to be there."""
    folder = named_folder("multimodal_dataset") or named_folder(NAME)
    if not (folder and folder.is_dir()):
        raise InputError(f"data set {NAME}: this set has no dependable download.", _REMEDY)
    patterns = [LABELS, *(pattern for files in MODALITIES.values() for pattern in files)]
    for name in (*_names(folder, "train"), *_names(folder, "test")):
        if missing := [pattern.format(name) for pattern in patterns if not (folder / pattern.format(name)).is_file()]:
            raise InputError(f"{folder / missing[0]}: no such file, though a list names its scene.", _REMEDY)
    return folder


def read_scenes(folder: Path, split: str, size: int) -> Scenes:
    names, pixels, labels = _names(folder, split), [], []
    with progress(f"reading {split}", len(names), brief=True) as advance:
        for name in names:
            paths = ([folder / pattern.format(name) for pattern in files] for files in MODALITIES.values())
            pixels.append(torch.stack([_modality(files, size) for files in paths]))
            labels.append(_labels(folder / LABELS.format(name), size))
            advance(1)
    return Scenes(torch.stack(pixels), torch.stack(labels))


def _names(folder: Path, split: str) -> list[str]:
    path = folder / LIST.format(split)
    if not (names := as_text(read_small(path, "list of scenes", _REMEDY), path).split()):
        raise InputError(f"{path}: it names no scene.", _REMEDY)
    return names


def _matched(path: Path) -> tuple[Tensor, float]:
    """Return channels x height x width without the left margin, and the value that stands for full scale."""
    try:
        if path.suffix == ".npy":
            values = np.load(path)
        else:
            with Image.open(path) as picture:
                values = np.asarray(picture)
        channels = torch.from_numpy(np.atleast_3d(values)[..., :3].astype(np.float32)).permute(2, 0, 1)
    except (OSError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{path}: it cannot be read ({brief(error)}).", _REMEDY) from None
    full = 1 if values.dtype.kind == "f" else 255 if values.itemsize == 1 else 65535
    return channels[..., round(UNMATCHED * channels.shape[2]) :].nan_to_num(0, 0, 0), full


def _modality(files: Sequence[Path], size: int) -> Tensor:
    parts = [F.interpolate(values[None] / full, (size, size), mode="area")[0] for values, full in map(_matched, files)]
    shares = torch.cat(parts) if len(parts) == 1 else (torch.cat(parts) + 1) / 2  # A sine runs from -1.
    return (255 * shares).round().clamp(0, 255).byte().expand(3, -1, -1)


def _labels(path: Path, size: int) -> Tensor:
    labels = F.interpolate(_matched(path)[0][None, :1], (size, size), mode="nearest-exact")[0, 0]
    if ((labels >= CLASSES) & (labels != UNLABELLED)).any():
        raise InputError(f"{path}: its pixels are not the numbers of {CLASSES} materials.", _REMEDY)
    return labels.byte()
