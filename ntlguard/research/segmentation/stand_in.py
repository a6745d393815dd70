"""Generated scenes in MCubeS's layout. They show that the experiment runs, and say nothing of real materials."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ntlguard.core.files import writing
from ntlguard.research.segmentation.mcubes import LABELS, LIST, MODALITIES

NAME = "generated-materials"
SCENES = {"train": 40, "test": 300}
_HEIGHT, _WIDTH, _MATERIALS, _REGIONS = 48, 57, 8, 6
_LIGHTING, _NOISE = 0.08, 0.1
# How much of a material's texture each one shows, in the order of MODALITIES.
_TEXTURES = (0.08, 0.05, 0.03, 0.04)


def write_stand_in(folder: Path) -> Path:
    """Each modality gives other materials the same shade. All show the same texture, more or less faintly."""
    random = np.random.default_rng(0)
    # The colour image has six shades for the eight materials, and the others have four, three and two.
    shades = [np.linspace(0.3, 0.7, count)[random.permutation(_MATERIALS) % count] for count in (6, 4, 3, 2)]
    angles, rates = np.arange(_MATERIALS) // 2 * np.pi / 4, 0.7 + 0.7 * (np.arange(_MATERIALS) % 2)
    down, right = np.mgrid[:_HEIGHT, :_WIDTH]
    for split, count in SCENES.items():
        names = [f"{split}_{number}" for number in range(count)]
        _write(folder / LIST.format(split), "\n".join(names).encode())
        for name in names:
            centres = random.random((2, _REGIONS, 1, 1))
            regions = np.hypot(down - _HEIGHT * centres[0], right - _WIDTH * centres[1]).argmin(0)
            labels = random.integers(_MATERIALS, size=_REGIONS)[regions]
            along = down * np.sin(angles[labels]) + right * np.cos(angles[labels])
            texture = np.sin(rates[labels] * along + random.uniform(0, 2 * np.pi, _REGIONS)[regions])
            colour, angle, degree, infrared = (
                (
                    shade[labels]
                    + strength * texture
                    + random.normal(0, _LIGHTING, _REGIONS)[regions]
                    + random.normal(0, _NOISE, labels.shape)
                ).clip(0, 1)
                for shade, strength in zip(shades, _TEXTURES, strict=True)
            )
            files = {
                LABELS: labels.astype(np.uint8),
                MODALITIES["Image"][0]: (255 * np.dstack([colour, colour**2, 1 - colour])).astype(np.uint8),
                MODALITIES["AoLP"][0]: np.sin(np.pi * angle).astype(np.float32),
                MODALITIES["AoLP"][1]: np.cos(np.pi * angle).astype(np.float32),
                MODALITIES["DoLP"][0]: degree.astype(np.float32),
                MODALITIES["NIR"][0]: (65535 * infrared).astype(np.uint16),
            }
            for pattern, values in files.items():
                _write(folder / pattern.format(name), _encoded(values, pattern))
    return folder


def _encoded(values: NDArray[np.generic], name: str) -> bytes:
    buffer = io.BytesIO()
    if name.endswith(".npy"):
        np.save(buffer, values)
    else:
        Image.fromarray(values).save(buffer, "PNG")
    return buffer.getvalue()


def _write(path: Path, content: bytes) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
