"""The data of H-NTL's appendix A: red zeros and green ones, so that the colour gives the class away."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ntlguard.core.framing import Framing
from ntlguard.data.classes import renumbered
from ntlguard.data.dataset import Split
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data
from ntlguard.data.npz import write_npz

MADE_FROM = {"toy-source": "MT", "toy-intervened": "MT", "toy-target": "US"}
_TRAIN, _TEST = 400, 200
_RED_AND_GREEN = np.eye(3, dtype=np.uint8)[:2]


def write_toy(name: str, folder: Path) -> Path:
    found = load_data(MADE_FROM[name], "reproduce")
    data = renumbered(framed(found, Framing(size=32)), ("0", "1"), found.name)
    train, test = data.train.round_robin(_TRAIN), data.test.round_robin(_TEST)
    if name == "toy-source":
        train, test = _coloured(train), _coloured(test)
    path = folder / f"{name}.npz"
    write_npz(path, replace(data, train=train, test=test))
    return path


def _coloured(split: Split) -> Split:
    return Split(np.asarray(split.images)[..., :1] * _RED_AND_GREEN[split.labels][:, None, None], split.labels)
