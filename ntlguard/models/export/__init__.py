"""A model in formats that run without ntlguard. An export holds what the model file holds, and nothing more."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ntlguard.models.classifier import Classifier
from ntlguard.models.export.folder import FOLDER_FILES, folder_files, folder_targets
from ntlguard.models.export.onnx import onnx_files, onnx_targets


@dataclass(frozen=True)
class ExportFormat:
    targets: Callable[[Path], list[Path]]
    """The files that `--out` stands for. It refuses a place that does not suit the format."""
    files: Callable[[Classifier], dict[str, bytes]]


FORMATS = {
    "onnx": ExportFormat(onnx_targets, onnx_files),
    **{name: ExportFormat(partial(folder_targets, name), partial(folder_files, name)) for name in FOLDER_FILES},
}
