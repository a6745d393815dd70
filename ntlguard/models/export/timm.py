"""A model as a timm folder."""

import os
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.models.classifier import Classifier
from ntlguard.models.sources.timm import TimmSource
from ntlguard.models.sources.timm_folder import TIMM_FILES


def timm_files(classifier: Classifier) -> dict[str, bytes]:
    spec = classifier.spec
    if not isinstance(classifier.source, TimmSource):
        raise InputError(
            f"--format timm: the backbone '{spec.architecture}' is not timm's, so timm cannot build it.",
            "Use --format onnx, or train with --backbone timm:NAME.",
        )
    return classifier.source.write_folder(classifier.network, spec)


def timm_targets(place: Path) -> list[Path]:
    if os.path.lexists(place) and not place.is_dir():
        raise InputError(f"--out {place}: this is a file, and a timm export is a folder.", "Choose another name.")
    others = sorted(path.name for path in place.glob("*") if path.name not in TIMM_FILES and path.name[0] != ".")
    if others:
        raise InputError(
            f"--out {place}: this folder holds other files, such as {others[0]}, which would ship with the export.",
            "Give a new or empty folder.",
        )
    return [place / name for name in TIMM_FILES]
