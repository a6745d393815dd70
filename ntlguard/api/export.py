"""Write a model in a format that runs without ntlguard."""

import os
from pathlib import Path

from ntlguard.api.failures import reporting_memory
from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import PathLike, as_path, require_free, write_atomic
from ntlguard.core.progress import note
from ntlguard.core.results import ExportResult
from ntlguard.models.export import FORMATS, TIMM_FILES
from ntlguard.models.export_check import check_export
from ntlguard.models.file import read_model


@reporting_memory()
def export(model: PathLike, *, format: str, out: PathLike, force: bool = False) -> ExportResult:
    """Write `model` as an ONNX file or a timm folder, once a separate process has got the same answers from it."""
    require_choice("--format", format, FORMATS)
    source, place = as_path(model), as_path(out)
    classifier = read_model(source)
    targets = _onnx_targets(place) if format == "onnx" else _timm_targets(place)
    for target in targets:
        if os.path.exists(target) and target.samefile(source):
            raise InputError(f"--out {place}: {target} is the model itself. Choose another place.")
        require_free(target, "--out", force=force)

    files = FORMATS[format](classifier)
    note("Checking the export in a process without ntlguard.")
    check = check_export(classifier, format, files)
    for target, content in zip(targets, files.values(), strict=True):
        write_atomic(target, content)
    return ExportResult(out=place, format=format, files=targets, check=check)


def _onnx_targets(place: Path) -> list[Path]:
    # This also keeps --force away from keys and data sets.
    if place.suffix.lower() != ".onnx":
        raise InputError(f"--out {place}: an ONNX export is one file. Give a name that ends in .onnx.")
    return [place]


def _timm_targets(place: Path) -> list[Path]:
    if os.path.lexists(place) and not place.is_dir():
        raise InputError(f"--out {place}: this is a file, and a timm export is a folder. Choose another name.")
    others = sorted(path.name for path in place.glob("*") if path.name not in TIMM_FILES and path.name[0] != ".")
    if others:
        raise InputError(
            f"--out {place}: this folder holds other files, such as {others[0]}, which would ship with the export. "
            "Give a new or empty folder."
        )
    return [place / name for name in TIMM_FILES]
