"""Where networks come from. A new family is a module with a `ModelSource`, and a line here."""

from ntlguard.core.errors import InputError, suggest
from ntlguard.models.sources.base import ModelSource
from ntlguard.models.sources.own import CompactSource, VggSource
from ntlguard.models.sources.python import PythonSource
from ntlguard.models.sources.timm import TimmSource
from ntlguard.models.sources.torchvision import TorchvisionSource
from ntlguard.models.sources.transformers import TransformersSource

SOURCES: list[ModelSource] = [
    CompactSource(),
    VggSource(),
    TorchvisionSource(),
    TimmSource(),
    TransformersSource(),
    PythonSource(),
]


def source_of(backbone: str, origin: str = "--backbone") -> ModelSource:
    """`origin` is the flag or file to blame."""
    for source in SOURCES:
        if source.builds(backbone):
            return source
    *names, last = (name for source in SOURCES for name in source.names)
    raise InputError(
        f"{origin}: the backbone '{backbone}' is unknown.{suggest(backbone, names)}",
        f"Use {', '.join(names)} or {last}.",
    )
