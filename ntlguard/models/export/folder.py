"""A model as a folder of its own library's."""

from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.files import require_own_folder
from ntlguard.models.classifier import Classifier

FOLDER_FILES = {
    "timm": ("config.json", "model.safetensors"),
    "transformers": ("config.json", "preprocessor_config.json", "model.safetensors"),
}


def folder_files(library: str, classifier: Classifier) -> dict[str, bytes]:
    spec = classifier.spec
    if not spec.architecture.startswith(f"{library}:"):
        raise InputError(
            f"--format {library}: the backbone '{spec.architecture}' is not {library}'s, so {library} cannot build it.",
            "Use --format onnx.",
        )
    if (files := classifier.source.write_folder(classifier.network, spec)) is None:
        raise InputError(
            f"--format {library}: the model has no image processor, or flags changed its preprocessing.",
            "Use --format onnx.",
        )
    return files


def folder_targets(library: str, place: Path) -> list[Path]:
    targets = [place / name for name in FOLDER_FILES[library]]
    require_own_folder(place, targets)
    return targets
