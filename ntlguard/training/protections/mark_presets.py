"""The presets of a mark."""

from ntlguard.core.config.presets import SMALL, DataKind, Preset, Presets, for_any_data, merged

_WHOLE: Preset = {
    "plain_teacher": True,
    "disentangle": {"muon": 0.02},
    "distil": {"steps": 1600, "lr": 0.006, "muon": 0.02},
    "losses": {"blocked": 0.1, "label": 3, "repel": 1, "commit": 1.2, "identify": 3},
    "augment": {"decoys": 0.55, "jpeg": 0.22, "resize": 0.15, "nudge": 0.2, "grey": 0.14, "bgr": 0.2},
    "hardening": {
        "start": 300, "crop": 0.12, "shift": 0.2, "noise": 0.35, "least_quality": 40, "jam": 0.2, "notch": 0.08,
        "images": 6, "weight": 0.5, "pruning": 0.5, "most_pruned": 0.6, "drift": 1,
    },
    "stop": {"images": 250, "rounds": 3},
}  # fmt: skip
# Glyphs are soon learnt, so the teacher can be brief, and its part of each step small.
_GLYPHS: Preset = {
    "disentangle": {"steps": 300},
    "losses": {"label": 3.3, "taught": 0.2},
    "hardening": {"every": 2, "weight": 0.7},
    "stop": {"images": 1000},
}
# A pretrained network's first layers nearly see the waves already, and the rest can stay as it is.
_FRONT: Preset = {
    "front": {"share": 0.48},
    "disentangle": {"steps": 1000, "most_epochs": 10, "allowed_batch": 62, "blocked_batch": 2, "muon": 0},
    "distil": {"lr": 0.002, "muon": 0, "frozen_share": 0},
    "augment": {"decoys": 0.5, "jpeg": 0.4, "resize": 0.12, "nudge": 0, "crop": 0.2, "grey": 0.12},
    "hardening": {
        "start": 150,
        "shift": 0.04,
        "noise": 0.1,
        "most_noise": 24,
        "least_quality": 35,
        "jam": 0.12,
        "notch": 0.04,
        "images": 0,
    },
}
_OWN_WHOLE: Preset = {
    "disentangle": {"muon": 0},
    "distil": {"lr": 0.0015, "muon": 0.01},
    "losses": {"label": 3, "taught": 1},
    "augment": {"crop": 0.2},
    "hardening": {"images": 0, "every": 1, "weight": 0.5},
    "stop": {"images": 250},
}
_OWN_FRONT: Preset = {"keep_teacher": True, "distil": {"lr": 0.0008}}
# A small network has little room to spare, so it is not hardened. Its steps are cheap.
_OWN_SMALL: Preset = {
    "front": {"share": 0},
    "optimiser": {"weight_decay": 0},
    "distil": {"steps": 3000, "lr": 0.003, "muon": 0.01},
    "losses": {"repel": 0, "commit": 0.5, "identify": 1},
    "augment": {"decoys": 0.4, "crop": 0.05, "nudge": 0.1, "jpeg": 0.1, "resize": 0.05, "grey": 0.05, "bgr": 0.05},
    "hardening": {"start": None},
}

WAVES = Presets(
    fast={
        DataKind.GLYPHS: merged(_WHOLE, _GLYPHS),
        DataKind.NATURAL: _WHOLE,
        DataKind.PRETRAINED: merged(_WHOLE, _FRONT),
    },
    init=for_any_data(_OWN_WHOLE) | {DataKind.PRETRAINED: _OWN_FRONT},
    extras={SMALL: _OWN_SMALL},
    paper=for_any_data({"augment": {"decoys": 0.7}}),
)
