"""The presets of a mark, for each pattern version."""

from ntlguard.config.presets import SMALL, DataKind, Preset, Presets, for_any_data, merged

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
    "augment": {"crop": 0.2},
    "hardening": {"images": 0},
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
        DataKind.GLYPHS: merged(_WHOLE, {"disentangle": {"steps": 400}}),
        DataKind.NATURAL: _WHOLE,
        DataKind.PRETRAINED: merged(_WHOLE, _FRONT),
    },
    init=for_any_data(_OWN_WHOLE) | {DataKind.PRETRAINED: _OWN_FRONT},
    extras={SMALL: _OWN_SMALL},
    paper=for_any_data({"augment": {"decoys": 0.7}}),
)

# The rest is for the tiles of version 1.
_NATURAL: Preset = {
    "distil": {"steps": 1600},
    "losses": {"repel": 3, "commit": 0},
    "augment": {"decoys": 0.7, "jpeg": 0.3, "resize": 0.2, "nudge": 0.4},
    "hardening": {
        "start": 700, "crop": 0.2, "shift": 0.25, "noise": 0.25,
        "images": 24, "weight": 0.5, "pruning": 0.35, "most_pruned": 0.6, "drift": 1,
    },
}  # fmt: skip
# Glyphs are learnt long before a mark is. JPEG hits their flat backgrounds hardest.
_GLYPHS: Preset = {
    "disentangle": {"steps": 400},
    "augment": {"jpeg": 0.4},
    "hardening": {"least_quality": 35, "images": 15, "pruning": 0.7},
}
# At 64 px a mark suffers less from handling, and photographs have less accuracy to spare.
_PRETRAINED: Preset = {
    "distil": {"steps": 2000, "allowed_batch": 48, "blocked_batch": 16},
    "losses": {"blocked": 1.5, "label": 3, "repel": 6},
    "augment": {"decoys": 0.5, "jpeg": 0.15, "resize": 0.1, "nudge": 0.2},
    "hardening": {"start": 0, "mirror": 0.5, "shift": 0.45, "blur": 0.03, "noise": 0.03, "most_noise": 32, "images": 0},
}
# Most people's code resizes an image and then crops it. Hardening has not been measured on users' own models.
_INIT: Preset = {
    "distil": {"steps": 1200},
    "augment": {"crop": 0.3, "nudge": 0.4},
    "hardening": {"start": None, "shift": 0.25},
}
# A small network has little room to spare. It finds a pattern only at a higher rate, and its steps are cheap.
_SMALL: Preset = {
    "optimiser": {"weight_decay": 0},
    "distil": {"steps": 4000, "lr": 0.004},
    "losses": {"blocked": 0.1, "repel": 3},
    "augment": {"decoys": 0.4, "crop": 0.05, "nudge": 0.1, "jpeg": 0.1, "resize": 0.05},
}

TILES = Presets(
    fast={
        DataKind.GLYPHS: merged(_NATURAL, _GLYPHS),
        DataKind.NATURAL: _NATURAL,
        DataKind.PRETRAINED: merged(_NATURAL, _PRETRAINED),
    },
    init=for_any_data(_INIT),
    extras={SMALL: _SMALL},
    paper=for_any_data({"augment": {"decoys": 0.7}}),
)
