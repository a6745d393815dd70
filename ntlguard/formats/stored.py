"""Open a model in whichever format it has."""

from pathlib import Path

from torch import nn

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.formats import FORMATS
from ntlguard.formats.base import ModelFormat, path_of
from ntlguard.formats.pytorch import ModuleInMemory
from ntlguard.formats.weights import require_unsealed


def format_of(path: Path) -> type[ModelFormat]:
    """The last that was registered goes first. A file that none accepts is refused by the reader of safetensors."""
    if not path.is_dir():
        require_unsealed(path, read_start(path, 64, "model"))
    return next((kind for kind in reversed(list(FORMATS.values())) if kind.accepts(path)), FORMATS["safetensors"])


def open_stored(model: Path | nn.Module, weights: str | None = None) -> ModelFormat:
    """Its tensors may be anything: a mask holds infinities, and a thief can add a NaN that nothing reads."""
    if weights is not None and (isinstance(model, nn.Module) or not format_of(model).has_sets):
        raise InputError(
            f"--weights: {path_of(model)} is no checkpoint with several sets of weights.", "Drop the flag."
        )
    return ModuleInMemory(model) if isinstance(model, nn.Module) else format_of(model)(model, weights)
