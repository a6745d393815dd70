"""A mark: the model fails under the owner's secret patches, and under no others."""

from ntlguard.config.presets import SMALL, DataKind, Preset, Presets, for_any_data, merged
from ntlguard.core.kinds import Kind
from ntlguard.data.pixels import prepare
from ntlguard.models.evaluation import Predictor
from ntlguard.ownership.evidence.base import Evidence
from ntlguard.ownership.evidence.patches import score_answers
from ntlguard.ownership.queries import PROBES, QUERIES, query_suspect, require_probes
from ntlguard.protections.patched import Patched
from ntlguard.protections.streams import RunInputs
from ntlguard.results.training import Check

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


class Mark(Patched):
    name = "keyed"
    kind = Kind.MARK
    presets = Presets(
        fast={
            DataKind.GLYPHS: merged(_NATURAL, _GLYPHS),
            DataKind.NATURAL: _NATURAL,
            DataKind.PRETRAINED: merged(_NATURAL, _PRETRAINED),
        },
        init=for_any_data(_INIT),
        extras={SMALL: _SMALL},
        paper=for_any_data({"augment": {"decoys": 0.7}}),
    )
    success = "The model works, and carries your secret marks."

    @classmethod
    def require(cls, inputs: RunInputs, origin: str) -> None:
        require_probes(inputs.source.test, f"--source {inputs.source.name}")
        super().require(inputs, origin)

    def checked_images(self) -> int:
        return super().checked_images() + QUERIES

    def still_holds(self, before: Predictor, after: Predictor) -> list[Check]:
        return [self.ownership(after)[1]]

    def ownership(self, model: Predictor) -> tuple[Evidence, Check]:
        probes = prepare(self.inputs.source.test.round_robin(PROBES), self.key.size).images
        evidence = score_answers(query_suspect(model, self.key, probes))
        detail = f"the ownership test gives p = {evidence.p_value:.1e}, effect {evidence.effect:.2f}; it must say owned"
        return evidence, Check(name="verifiable", passed=evidence.proves, detail=detail)
