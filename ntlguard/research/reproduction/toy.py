"""The data of H-NTL's appendix A: red zeros and green ones, so that the colour gives the class away."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ntlguard.core.framing import Framing
from ntlguard.data.classes import renumbered
from ntlguard.data.dataset import Split
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data
from ntlguard.data.npz import write_npz

FEW_WHITE = {f"toy-{count}-white": count for count in (4, 20)}
"""Sources in which this many of the training images have lost their colour."""
_SOURCES = {"toy-source": 0, **FEW_WHITE}
MADE_FROM = dict.fromkeys([*_SOURCES, "toy-intervened"], "MT") | dict.fromkeys(
    ["toy-target", "toy-three-colours"], "US"
)
_TRAIN, _TEST = 400, 200
_WHITE = 2
_COLOURS = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 1]], np.uint8)


def write_toy(name: str, folder: Path) -> Path:
    found = load_data(MADE_FROM[name], "reproduce")
    data = renumbered(framed(found, Framing(size=32)), ("0", "1"), found.name)
    train, test = data.train.round_robin(_TRAIN), data.test.round_robin(_TEST)
    if name in _SOURCES:
        colours = np.where(np.arange(len(train)) < _SOURCES[name], _WHITE, train.labels)
        train, test = _coloured(train, colours), _coloured(test, test.labels)
    elif name == "toy-three-colours":  # The classes alternate, so each gets every colour equally often.
        train, test = (_coloured(split, np.arange(len(split)) % len(_COLOURS)) for split in (train, test))
    path = folder / f"{name}.npz"
    write_npz(path, replace(data, train=train, test=test))
    return path


def _coloured(split: Split, colours: NDArray[np.int64]) -> Split:
    return Split(np.asarray(split.images)[..., :1] * _COLOURS[colours][:, None, None], split.labels)
