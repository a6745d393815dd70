"""The grid: the H-NTL paper's one public patch. It serves reproduction, and proves nothing."""

from ntlguard.core.config.presets import DataKind, Preset, Presets, for_any_data, merged
from ntlguard.core.kinds import ProtectionKind
from ntlguard.training.protections.patched import Patched

# One patch is quicker to learn than 8 marks among decoys. Nothing more is trained in, so it may stop early.
_ANY: Preset = {"distil": {"steps": 700}, "stop": {"images": 400}}


class Grid(Patched):
    name = "grid"
    kind = ProtectionKind.GRID
    presets = Presets(fast=for_any_data(_ANY) | {DataKind.GLYPHS: merged(_ANY, {"disentangle": {"steps": 500}})})
    pattern = "grid"
    success = "The model works, and fails under the public grid."
