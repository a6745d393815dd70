"""Open a model in whichever format it has."""

from pathlib import Path

from torch import nn

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.formats import FORMATS
from ntlguard.formats.archives import is_archive
from ntlguard.formats.base import ModelFormat, path_of
from ntlguard.formats.pytorch import ModuleInMemory, PyTorchFile, is_pickle
from ntlguard.formats.refusals import require_unsealed


def find_format(path: Path) -> type[ModelFormat] | None:
    """The last that was registered goes first."""
    if not path.is_dir():
        require_unsealed(path, read_start(path, 64, "model"))
    return next((kind for kind in reversed(list(FORMATS.values())) if kind.accepts(path)), None)


def format_of(path: Path) -> type[ModelFormat]:
    if kind := find_format(path):
        return kind
    if is_archive(path):
        raise InputError(f"{path}: this is an archive, which only 'verify' searches.", "Give the model that is in it.")
    if is_pickle(start := read_start(path, 64, "model")):
        return PyTorchFile  # Its reader says how it is damaged.
    problem = "the file is empty or cut short"
    if len(start) > 8:
        problem = "this is not a safetensors file, and is in no other format that ntlguard reads"
    raise InputError(f"{path}: {problem}.", "Give a model in one of the formats that docs/formats.md lists.")


def open_stored(model: Path | nn.Module, weights: str | None = None) -> ModelFormat:
    """Its tensors may be anything: a mask holds infinities, and a thief can add a NaN that nothing reads."""
    if weights is not None and (isinstance(model, nn.Module) or not format_of(model).has_sets):
        raise InputError(
            f"--weights: {path_of(model)} is no checkpoint with several sets of weights.", "Drop the flag."
        )
    return ModuleInMemory(model) if isinstance(model, nn.Module) else format_of(model)(model, weights)
