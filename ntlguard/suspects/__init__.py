"""The kinds of suspect. A new one is a module with a `Suspect`, and a line here. The first that accepts is taken."""

from ntlguard.suspects.base import Suspect, SuspectConfig
from ntlguard.suspects.function import FunctionSuspect
from ntlguard.suspects.service.protocols import PROTOCOLS
from ntlguard.suspects.session import SessionSuspect
from ntlguard.suspects.web import ServiceSuspect
from ntlguard.suspects.weights import WeightsSuspect

__all__ = ["PROTOCOLS", "SUSPECTS", "open_suspect"]

SUSPECTS: list[type[Suspect]] = [
    ServiceSuspect,
    FunctionSuspect,
    SessionSuspect,
    WeightsSuspect,
]


def open_suspect(given: object, hints: SuspectConfig) -> Suspect:
    return next(kind for kind in SUSPECTS if kind.accepts(given))(given, hints)
