"""The model file: safetensors with one metadata entry. It says nothing of keys, marks or training."""

import json
from pathlib import Path
from typing import Literal

import safetensors.torch
from safetensors import safe_open

from ntlguard.core.files import canonical_json, parse_document
from ntlguard.core.spec import ModelSpec
from ntlguard.models.classifier import Classifier
from ntlguard.models.io.weights import GET_AGAIN
from ntlguard.models.sources import source_of
from ntlguard.models.tensors import tensors_of

FORMAT_VERSION = 2
METADATA_KEY = "ntlguard"


class _Metadata(ModelSpec):
    format_version: Literal[1, 2]


def metadata_of(spec: ModelSpec) -> str:
    """In the oldest version that can hold it. A reader of version 1 would skip a crop without a word."""
    if spec.preprocessing.plain and source_of(spec.architecture).format_version == 1:
        fields = spec.model_dump(exclude={"preprocessing": {"resize", "keep_aspect"}})
        return canonical_json({**fields, "format_version": 1})
    return canonical_json({**spec.model_dump(), "format_version": FORMAT_VERSION})


def spec_from(metadata: str, path: Path) -> ModelSpec:
    fields = parse_document(metadata, _Metadata, path=path, kind="model", newest=FORMAT_VERSION, remedy=GET_AGAIN)
    return ModelSpec.model_validate(fields.model_dump())


def format_version_of(path: Path) -> int:
    """Of a file that `load_model` has opened."""
    with safe_open(path, "pt") as file:
        return int(json.loads(file.metadata()[METADATA_KEY])["format_version"])


def serialise(classifier: Classifier) -> bytes:
    return safetensors.torch.save(tensors_of(classifier.network), {METADATA_KEY: metadata_of(classifier.spec)})
