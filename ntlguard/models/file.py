"""The model file: safetensors with one metadata entry. It says nothing of keys, marks or training."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.core.files import canonical_json, parse_document
from ntlguard.models.backbones import TORCHVISION, build_network, require_runs
from ntlguard.models.classifier import Classifier, ModelSpec
from ntlguard.models.weights import GET_AGAIN, misfits, read_tensors

FORMAT_VERSION = 2
METADATA_KEY = "ntlguard"


class _Metadata(ModelSpec):
    format_version: Literal[1, 2]


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    return saveable(module.state_dict())


def saveable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies, because safetensors refuses channels_last and shared storage."""
    return {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }


def tensor_digest(tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 over names, types, shapes and values. Metadata and order in the file do not matter."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(canonical_json([name, str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]).encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def metadata_of(spec: ModelSpec) -> str:
    """In the oldest version that can hold it. A reader of version 1 would skip a crop without a word."""
    if spec.preprocessing.plain and not spec.architecture.startswith(TORCHVISION):
        fields = spec.model_dump(exclude={"preprocessing": {"resize", "keep_aspect"}})
        return canonical_json({**fields, "format_version": 1})
    return canonical_json({**spec.model_dump(), "format_version": FORMAT_VERSION})


def spec_from(metadata: str, path: Path) -> ModelSpec:
    fields = parse_document(metadata, _Metadata, path=path, kind="model", newest=FORMAT_VERSION, remedy=GET_AGAIN)
    return ModelSpec.model_validate(fields.model_dump())


def format_version_of(path: Path) -> int:
    """Of a file that `read_model` has opened."""
    with safe_open(path, "pt") as file:
        return int(json.loads(file.metadata()[METADATA_KEY])["format_version"])


def serialise(classifier: Classifier) -> bytes:
    return safetensors.torch.save(tensors_of(classifier.network), {METADATA_KEY: metadata_of(classifier.spec)})


def read_model(path: Path) -> Classifier:
    """A classifier on the CPU, in evaluation mode."""
    tensors, metadata = read_tensors(path)
    if METADATA_KEY not in metadata:
        raise InputError(
            f"{path}: this safetensors file has no ntlguard metadata, so its architecture and classes are unknown. "
            "Give a model that 'ntlguard train' wrote."
        )
    spec = spec_from(metadata[METADATA_KEY], path)
    # Building a network draws random weights, which must not move the caller's generator.
    with torch.random.fork_rng([]):
        network = build_network(spec.architecture, len(spec.classes), spec.preprocessing.size, str(path))
    if found := misfits(tensors, network):
        raise InputError(
            f"{path}: its tensors do not fit its own architecture, {spec.architecture} ({'; '.join(found[:3])}). "
            "Use the file as it was written."
        )
    network.load_state_dict(tensors, strict=False)
    classifier = Classifier(network, spec).eval()
    require_runs(classifier, str(path))
    return classifier
