"""Small networks that are marked and issued, for tests of the forms in which a copy may leak."""

import copy
import random
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch
from fixed_keys import key_of
from torch import nn

import ntlguard
from ntlguard.vault.keys.key import write_key

EXAMPLE = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def convolutional(width=96):
    widths, layers = [3, 32, width, width, 64], []
    for inputs, outputs in pairwise(widths):
        norm = nn.BatchNorm2d(outputs)
        norm.weight.data.uniform_(0.5, 2)
        layers += [nn.Conv2d(inputs, outputs, 3, bias=False), norm, nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def linear(width=256):
    """Linear layers on a sequence export as MatMul, as a transformer's do."""
    hidden = [layer for _ in range(3) for layer in (nn.Linear(width, width), nn.ReLU())]
    first = nn.Conv2d(3, width, 2, 16), nn.Flatten(), nn.Unflatten(1, (1, width))
    return nn.Sequential(*first, *hidden, nn.Flatten(), nn.Linear(width, 10))


@dataclass
class Release:
    original: nn.Module
    copy: nn.Module
    """Acme's."""
    file: Path
    key: Path


def released(build, folder):
    torch.manual_seed(0)
    original = build().eval()
    write_key(folder / "marked.private/key.json", key_of(random.Random(5).randbytes(32), size=32))
    torch.save(original.state_dict(), folder / "original.pth")
    made = ntlguard.mark(folder / "original.pth", out=folder / "marked.pth")
    file, _ = (ntlguard.issue(made.model, to=name, out=folder / "copies").copies[0].file for name in ("Acme", "Bolt"))
    (leaked := copy.deepcopy(original)).load_state_dict(torch.load(file))
    return Release(original, leaked, file, made.private)


def verdict_on(suspect, release, **flags):
    return ntlguard.verify(suspect, key=release.key, **flags)
