"""The model file: safetensors with one metadata entry. It says nothing of keys, marks or training."""

import json
from pathlib import Path
from typing import Literal

import safetensors.torch

from ntlguard.core.files import canonical_json, parse_document
from ntlguard.core.spec import ModelSpec
from ntlguard.models.classifier import Classifier
from ntlguard.models.io.stored import StoredModel
from ntlguard.models.io.weights import GET_AGAIN
from ntlguard.models.sources import source_of
from ntlguard.models.tensors import tensors_of

FORMAT_VERSION = 3
METADATA_KEY = "ntlguard"


class _Metadata(ModelSpec):
    format_version: Literal[1, 2, 3]


def metadata_of(spec: ModelSpec) -> str:
    """In the oldest version that can hold it. A reader of version 1 would skip a crop without a word."""
    steps = spec.preprocessing
    is_new = steps.width or steps.round_down or steps.mode != "RGB" or steps.interpolation == "nearest"
    version = max(source_of(spec.architecture).format_version, 3 if is_new else 1 if steps.plain else 2)
    fields = spec.model_dump(exclude={"preprocessing": {"resize", "keep_aspect"}} if version == 1 else None)
    return canonical_json({**fields, "format_version": version})


def spec_from(metadata: str, path: Path) -> ModelSpec:
    fields = parse_document(metadata, _Metadata, path=path, kind="model", newest=FORMAT_VERSION, remedy=GET_AGAIN)
    return ModelSpec.model_validate(fields.model_dump())


def own_spec(stored: StoredModel) -> ModelSpec | None:
    return spec_from(stored.metadata[METADATA_KEY], stored.path) if METADATA_KEY in stored.metadata else None


def format_version_of(stored: StoredModel) -> int:
    """Of a model that `load_model` has opened. 0: it is in another's format."""
    return int(json.loads(stored.metadata[METADATA_KEY])["format_version"]) if METADATA_KEY in stored.metadata else 0


def serialise(classifier: Classifier) -> bytes:
    return safetensors.torch.save(tensors_of(classifier.network), {METADATA_KEY: metadata_of(classifier.spec)})
