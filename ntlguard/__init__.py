"""Protect image classifiers with non-transferable learning.

The names in `__all__` are the public API. They load on first use, so that `ntlguard --help` needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ntlguard.api.demo import demo
    from ntlguard.api.evaluate import evaluate
    from ntlguard.api.keygen import keygen
    from ntlguard.api.train import train
    from ntlguard.api.verify import verify
    from ntlguard.core.errors import DivergedError, InputError, MachineError, NtlguardError
    from ntlguard.core.progress import quiet
    from ntlguard.core.results import DemoResult, EvaluateResult, KeygenResult, TrainResult, VerifyResult

__version__ = "0.1.0"

__all__ = [
    "DemoResult",
    "DivergedError",
    "EvaluateResult",
    "InputError",
    "KeygenResult",
    "MachineError",
    "NtlguardError",
    "TrainResult",
    "VerifyResult",
    "demo",
    "evaluate",
    "keygen",
    "quiet",
    "train",
    "verify",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'ntlguard' has no attribute '{name}'")
    if name.endswith("Error"):
        home = "core.errors"
    elif name.endswith("Result"):
        home = "core.results"
    else:
        home = "core.progress" if name == "quiet" else f"api.{name}"
    return getattr(import_module(f"ntlguard.{home}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
