"""Protect image classifiers with non-transferable learning.

The names in `__all__` are the public API. They load on first use, so that `ntlguard --help` needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ntlguard.api.adapt import adapt
    from ntlguard.api.audit import audit
    from ntlguard.api.authorize import authorize
    from ntlguard.api.challenge import challenge
    from ntlguard.api.demo import demo
    from ntlguard.api.evaluate import evaluate
    from ntlguard.api.export import export
    from ntlguard.api.inspect import inspect
    from ntlguard.api.issue import issue
    from ntlguard.api.keygen import keygen
    from ntlguard.api.load import load
    from ntlguard.api.mark import mark
    from ntlguard.api.predict import predict
    from ntlguard.api.releases import releases
    from ntlguard.api.reproduce import reproduce
    from ntlguard.api.stamp import stamp
    from ntlguard.api.timestamp import timestamp
    from ntlguard.api.train import train
    from ntlguard.api.verify import verify
    from ntlguard.core.errors import DivergedError, InputError, MachineError, NtlguardError
    from ntlguard.core.progress import quiet
    from ntlguard.models.loaded import Model
    from ntlguard.results.audit import AuditResult
    from ntlguard.results.commands import (
        DemoResult,
        EvaluateResult,
        ExportResult,
        KeygenResult,
        PredictResult,
        StampResult,
    )
    from ntlguard.results.delivery import IssueResult, TimestampResult
    from ntlguard.results.dry_run import DryRunResult
    from ntlguard.results.inspection import InspectResult
    from ntlguard.results.marking import MarkResult
    from ntlguard.results.reproduction import ReproduceResult
    from ntlguard.results.training import AdaptResult, AuthorizeResult, TrainResult
    from ntlguard.results.verification import ChallengeResult, ReleasesResult, VerifyResult

__version__ = "0.12.0"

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

# Every other name is a function, in the module of `api` that is named after it.
_HOMES = {
    "core.errors": ("DivergedError", "InputError", "MachineError", "NtlguardError"),
    "core.progress": ("quiet",),
    "models.loaded": ("Model",),
    "results.audit": ("AuditResult",),
    "results.commands": (
        "DemoResult",
        "EvaluateResult",
        "ExportResult",
        "KeygenResult",
        "PredictResult",
        "StampResult",
    ),
    "results.delivery": ("IssueResult", "TimestampResult"),
    "results.dry_run": ("DryRunResult",),
    "results.inspection": ("InspectResult",),
    "results.marking": ("MarkResult",),
    "results.reproduction": ("ReproduceResult",),
    "results.training": ("AdaptResult", "AuthorizeResult", "TrainResult"),
    "results.verification": ("ChallengeResult", "ReleasesResult", "VerifyResult"),
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'ntlguard' has no attribute '{name}'")
    home = next((module for module, names in _HOMES.items() if name in names), f"api.{name}")
    return getattr(import_module(f"ntlguard.{home}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
