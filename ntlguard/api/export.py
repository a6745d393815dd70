"""Write a model in a format that runs without ntlguard."""

import os

from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import PathLike, as_path, require_free, write_atomic
from ntlguard.core.memory import reporting_memory
from ntlguard.core.progress import note
from ntlguard.models.export import FORMATS
from ntlguard.models.export.check import check_export
from ntlguard.models.io.load import load_model
from ntlguard.results.commands import ExportResult


@reporting_memory()
def export(model: PathLike, *, format: str, out: PathLike, force: bool = False) -> ExportResult:
    """Write a model in a format that runs without ntlguard, once a separate process has got the same answers from it.

    Args:
        model: The model's file.
        format: `onnx`, or `timm` for a timm backbone.
        out: An .onnx file, or a folder for timm.
        force: Replace an earlier export.

    Returns:
        The files, and how closely the export's logits match the model's.

    Example:
        >>> ntlguard.export("model.safetensors", format="onnx", out="model.onnx")
    """
    require_choice("--format", format, FORMATS)
    source, place = as_path(model), as_path(out)
    classifier = load_model(source)
    targets = FORMATS[format].targets(place)
    for target in targets:
        if os.path.exists(target) and target.samefile(source):
            raise InputError(f"--out {place}: {target} is the model itself.", "Choose another place.")
        require_free(target, "--out", force=force)

    files = FORMATS[format].files(classifier)
    note("Checking the export in a process without ntlguard.")
    check = check_export(classifier, format, files)
    for target, content in zip(targets, files.values(), strict=True):
        write_atomic(target, content)
    return ExportResult(out=place, format=format, files=targets, check=check)
