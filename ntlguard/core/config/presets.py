"""Presets: differences from the schema's defaults. Each protection has its own, and here are those that all share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from ntlguard.core.config.settings import RANDAUGMENT

Preset = Mapping[str, Any]
"""Settings in the form of a config file."""

KEPT, SMALL = "kept", "small"
"""A run whose teacher is the user's model as it is, and such a run on a small network."""
LARGE = 96
SMALL_PARAMETERS = 2 * 10**6


class DataKind(StrEnum):
    GLYPHS = "glyphs"
    """Digits and the like."""
    NATURAL = "natural"
    """Any other images, learnt from scratch."""
    PRETRAINED = "pretrained"
    """Such images, on a network that has published or the user's own weights."""


def merged(*layers: Preset) -> dict[str, Any]:
    """Lay each over those before it."""
    found: dict[str, Any] = {}
    for layer in layers:
        # Setting one of the two budgets of a phase drops the other.
        for given, other in (("steps", "epochs"), ("epochs", "steps")):
            if layer.get(given) is not None and other in found:
                found[other] = None
        for name, value in layer.items():
            both_sections = isinstance(value, dict) and isinstance(found.get(name), dict)
            found[name] = merged(found[name], value) if both_sections else value
    return found


def for_any_data(preset: Preset) -> dict[DataKind, Preset]:
    return dict.fromkeys(DataKind, preset)


@dataclass(frozen=True, kw_only=True)
class Presets:
    """One protection's presets, by the kind of data. Where one is missing, nothing differs."""

    fast: Mapping[DataKind, Preset] = field(default_factory=dict)
    init: Mapping[DataKind, Preset] = field(default_factory=dict)
    """Laid over `fast` in a run that starts from the user's own model."""
    paper: Mapping[DataKind, Preset] = field(default_factory=dict)
    large: Mapping[DataKind, Preset] = field(default_factory=dict)
    """Laid over `fast` and `init` in a run of LARGE px or more."""
    capped: Preset = field(default_factory=dict)
    """Laid over `fast` under `--steps`."""
    extras: Mapping[str, Preset] = field(default_factory=dict)
    """Laid over `init`, in the runs that each is named for: KEPT and SMALL."""


_NATURAL: Preset = {"backbone": "timm:resnet18.a1_in1k", "size": 64, "augment": {"mirror": True}}
# Pretrained early layers do better left alone.
_PRETRAINED: Preset = {
    "disentangle": {"steps": 500, "lr": 0.003, "frozen_share": 0.25},
    "distil": {"lr": 0.002, "frozen_share": 0.25},
    "supervised": {"steps": 1000, "lr": 0.003, "frozen_share": 0.25},
}
# The user's own model does the task already, and its weights may be of any scale.
# Its first layers need not see a faint pattern yet, so they learn too.
_INIT: Preset = {
    "optimiser": {"relative": True},
    "disentangle": {"steps": 200, "lr": 0.0003},
    "distil": {"lr": 0.0008, "frozen_share": 0},
    "supervised": {"lr": 0.0005},
    "align": {"lr": 0.0005},
    "ingredient": {"lr": 0.0003},
}
# Labels that are absent, or of only some classes, teach less than the model knows. Blends show it between its classes.
_KEPT: Preset = {"keep_teacher": True, "losses": {"label": 0}, "augment": {"mix": 0.5}}
# The setting of Hong et al., ICLR 2024. docs/recipes.md lists where it departs from the paper.
_PAPER: Preset = {
    "backbone": "vgg11",
    "max_images": 8000,
    "precision": "fp32",
    "warm_start": False,
    "optimiser": {"name": "sgd", "momentum": 0.9, "weight_decay": 0.0001, "one_cycle": False, "clip_norm": 1},
    "disentangle": {"epochs": 20, "allowed_batch": 128, "blocked_batch": 128, "lr": 0.1},
    "distil": {"epochs": 30, "allowed_batch": 128, "blocked_batch": 128, "lr": 0.1, "patch_boost": 1},
    # Clipping is there for the rate of 0.1. At these rates it would keep a network from learning.
    "supervised": {"epochs": 30, "allowed_batch": 32, "lr": 0.001, "clipped": False},
    "align": {"steps": 5000, "allowed_batch": 96, "lr": 0.001, "clipped": False},
    "ingredient": {"steps": 1000, "allowed_batch": 96, "clipped": False},
    "generate": {"epochs": 20, "allowed_batch": 128, "lr": 0.01},
    "vae": {"latent": 256, "style_encoder": "backbone", "decoder_width": 256, "initial_log_variance": 0},
    "losses": {"label": 0, "commit": 0, "label_smoothing": 0},
    "augment": {"shift": 0},
    "pool": {"operations": list(RANDAUGMENT), "size": 10, "stacked": 0, "spare": 0},
    "lock": {"unstamped": 1, "wrong": 1, "near": 1, "restyled_stamped": 1},
    "gan": {"width": 256, "distances": [0.1, 0.2, 0.3, 0.4, 0.5], "directions": 4},
    "adaptation": {"adversary": 1, "confusion": 0, "width": 256},
}

SHARED = Presets(
    fast={DataKind.NATURAL: _NATURAL, DataKind.PRETRAINED: merged(_NATURAL, _PRETRAINED)},
    init=for_any_data(_INIT),
    extras={KEPT: _KEPT},
    paper=for_any_data(merged(_PAPER, {"backbone": "vgg13", "size": 64})) | {DataKind.GLYPHS: _PAPER},
)
