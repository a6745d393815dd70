from .api.adapt import adapt
from .api.audit import audit
from .api.authorize import authorize
from .api.challenge import challenge
from .api.demo import demo
from .api.evaluate import evaluate
from .api.export import export
from .api.inspect import inspect
from .api.issue import issue
from .api.keygen import keygen
from .api.load import load
from .api.mark import mark
from .api.predict import predict
from .api.releases import releases
from .api.reproduce import reproduce
from .api.stamp import stamp
from .api.timestamp import timestamp
from .api.train import train
from .api.verify import verify
from .core.errors import DivergedError, InputError, MachineError, NtlguardError
from .core.progress import quiet
from .core.results.audit import AuditResult
from .core.results.commands import (
    DemoResult,
    EvaluateResult,
    ExportResult,
    KeygenResult,
    PredictResult,
    StampResult,
)
from .core.results.delivery import IssueResult, TimestampResult
from .core.results.dry_run import DryRunResult
from .core.results.inspection import InspectResult
from .core.results.marking import MarkResult
from .core.results.reproduction import ReproduceResult
from .core.results.training import AdaptResult, AuthorizeResult, TrainResult
from .core.results.verification import ChallengeResult, ReleasesResult, VerifyResult
from .models.loaded import Model

__version__: str

__all__ = [
    "AdaptResult",
    "AuditResult",
    "AuthorizeResult",
    "ChallengeResult",
    "DemoResult",
    "DivergedError",
    "DryRunResult",
    "EvaluateResult",
    "ExportResult",
    "InputError",
    "InspectResult",
    "IssueResult",
    "KeygenResult",
    "MachineError",
    "MarkResult",
    "Model",
    "NtlguardError",
    "PredictResult",
    "ReleasesResult",
    "ReproduceResult",
    "StampResult",
    "TimestampResult",
    "TrainResult",
    "VerifyResult",
    "adapt",
    "audit",
    "authorize",
    "challenge",
    "demo",
    "evaluate",
    "export",
    "inspect",
    "issue",
    "keygen",
    "load",
    "mark",
    "predict",
    "quiet",
    "releases",
    "reproduce",
    "stamp",
    "timestamp",
    "train",
    "verify",
]
