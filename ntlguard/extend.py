"""The stable names for adding to ntlguard. docs/extending.md shows how to use them."""

from ntlguard.attacks import ATTACKS
from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.attacks.fitting import fit, learn
from ntlguard.core.config.presets import Presets, for_any_data
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.audit import Budget
from ntlguard.evidence import EVIDENCE
from ntlguard.evidence.base import Embedding, Evidence, EvidenceContext, EvidenceKind, Untestable, Wording
from ntlguard.evidence.correlation import NoiseEvidence
from ntlguard.formats import FORMATS
from ntlguard.formats.base import Input, ModelFormat, Session, TensorInfo
from ntlguard.models.metrics import Predictions
from ntlguard.models.sources import SOURCES
from ntlguard.models.sources.base import ModelSource
from ntlguard.runners import TASKS
from ntlguard.runners.tasks import ModelTask
from ntlguard.suspects import SUSPECTS
from ntlguard.suspects.base import Access, Suspect
from ntlguard.suspects.replies import Reply
from ntlguard.suspects.service.protocols import PROTOCOLS, ServiceProtocol
from ntlguard.training.methods import METHODS
from ntlguard.training.methods.base import Method
from ntlguard.training.methods.hardening import Hardened
from ntlguard.training.methods.pretrained import PretrainThenProtect
from ntlguard.training.phases import Batch, Phase, Update
from ntlguard.training.pipeline.request import Options, Request
from ntlguard.training.pipeline.run import run_training
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.base import Protection
from ntlguard.vault.keys.noise import Noise

__all__ = [
    "ATTACKS",
    "EVIDENCE",
    "FORMATS",
    "METHODS",
    "PROTECTIONS",
    "PROTOCOLS",
    "SOURCES",
    "SUSPECTS",
    "TASKS",
    "Access",
    "Attack",
    "Batch",
    "Budget",
    "Embedding",
    "Evidence",
    "EvidenceContext",
    "EvidenceKind",
    "Hardened",
    "Input",
    "Method",
    "ModelFormat",
    "ModelSource",
    "ModelTask",
    "Noise",
    "NoiseEvidence",
    "Options",
    "Phase",
    "Predictions",
    "Presets",
    "PretrainThenProtect",
    "Protection",
    "ProtectionKind",
    "Reply",
    "Request",
    "ServiceProtocol",
    "Session",
    "Suspect",
    "TensorInfo",
    "Thief",
    "Untestable",
    "Update",
    "Wording",
    "fit",
    "for_any_data",
    "learn",
    "on_inputs",
    "run_training",
]
