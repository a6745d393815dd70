"""The model file: safetensors with one metadata entry. It says nothing of keys, marks or training."""

import json
from pathlib import Path
from typing import Literal

import safetensors.torch

from ntlguard.core.files import canonical_json, parse_document
from ntlguard.core.spec import ModelSpec
from ntlguard.formats.base import ModelFormat
from ntlguard.formats.refusals import GET_AGAIN
from ntlguard.formats.tensors import tensors_of
from ntlguard.models.classifier import Classifier

FORMAT_VERSION = 3
METADATA_KEY = "ntlguard"


class _Metadata(ModelSpec):
    format_version: Literal[1, 2, 3]


def metadata_of(spec: ModelSpec) -> str:
    return canonical_json({**spec.model_dump(), "format_version": FORMAT_VERSION})


def spec_from(metadata: str, path: Path) -> ModelSpec:
    fields = parse_document(metadata, _Metadata, path=path, kind="model", newest=FORMAT_VERSION, remedy=GET_AGAIN)
    return ModelSpec.model_validate(fields.model_dump())


def own_spec(stored: ModelFormat) -> ModelSpec | None:
    return spec_from(stored.metadata[METADATA_KEY], stored.path) if METADATA_KEY in stored.metadata else None


def format_version_of(stored: ModelFormat) -> int:
    """Of a model that `load_model` has opened. 0: it is in another's format."""
    return int(json.loads(stored.metadata[METADATA_KEY])["format_version"]) if METADATA_KEY in stored.metadata else 0


def serialise(classifier: Classifier) -> bytes:
    return safetensors.torch.save(tensors_of(classifier.network), {METADATA_KEY: metadata_of(classifier.spec)})
