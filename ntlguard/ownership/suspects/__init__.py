"""The kinds of suspect. A new one is a module with a `Suspect`, and a line here. The first that accepts is taken."""

from ntlguard.ownership.suspects.base import Hints, Suspect
from ntlguard.ownership.suspects.function import FunctionSuspect
from ntlguard.ownership.suspects.onnx import OnnxSuspect
from ntlguard.ownership.suspects.service import ServiceSuspect
from ntlguard.ownership.suspects.weights import WeightsSuspect

SUSPECTS: list[type[Suspect]] = [
    ServiceSuspect,
    FunctionSuspect,
    OnnxSuspect,
    WeightsSuspect,
]


def open_suspect(given: object, hints: Hints) -> Suspect:
    return next(kind for kind in SUSPECTS if kind.accepts(given))(given, hints)
