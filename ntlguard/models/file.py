"""The model file: safetensors with one metadata entry. It says nothing of keys, marks or training."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import canonical_json, parse_document, read_start
from ntlguard.core.limits import MAX_HEADER_BYTES, MAX_MODEL_BYTES
from ntlguard.data.classes import listing
from ntlguard.models.backbones import build_network, require_runs
from ntlguard.models.classifier import Classifier, ModelSpec

FORMAT_VERSION = 1
METADATA_KEY = "ntlguard"

_GET_AGAIN = "Copy or download it again."
_ZIP = b"PK\x03\x04"
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


class _Metadata(ModelSpec):
    format_version: Literal[1]


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Copies, because safetensors refuses channels_last and shared storage."""
    return {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in module.state_dict().items()
    }


def tensor_digest(tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 over names, types, shapes and values. Metadata and order in the file do not matter."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(canonical_json([name, str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]).encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def metadata_of(spec: ModelSpec) -> str:
    return canonical_json({**spec.model_dump(), "format_version": FORMAT_VERSION})


def serialise(classifier: Classifier) -> bytes:
    return safetensors.torch.save(tensors_of(classifier.network), {METADATA_KEY: metadata_of(classifier.spec)})


def read_model(path: Path) -> Classifier:
    """A classifier on the CPU, in evaluation mode."""
    _check_container(path)
    try:
        with safe_open(path, "pt") as file:
            spec = _read_spec(path, file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: the model file is cut short or damaged ({brief(error)}). {_GET_AGAIN}") from error
    if broken := [name for name, tensor in tensors.items() if not tensor.float().isfinite().all()]:
        raise InputError(
            f"{path}: it has NaN or infinite weights (in {listing(broken, 3)}), so its answers mean nothing. "
            "Use an undamaged copy, or train again."
        )
    # Building a network draws random weights, which must not move the caller's generator.
    with torch.random.fork_rng([]):
        network = build_network(spec.architecture, len(spec.classes), spec.preprocessing.size, str(path))
    expected, found = ({name: t.shape for name, t in state.items()} for state in (network.state_dict(), tensors))
    if misfits := sorted(name for name in expected | found if expected.get(name) != found.get(name)):
        raise InputError(
            f"{path}: its tensors do not fit its own architecture, {spec.architecture} ({listing(misfits, 3)}). "
            "Use the file as it was written."
        )
    network.load_state_dict(tensors)
    classifier = Classifier(network, spec).eval()
    require_runs(classifier, str(path))
    return classifier


def _read_spec(path: Path, metadata: Mapping[str, str]) -> ModelSpec:
    if METADATA_KEY not in metadata:
        raise InputError(
            f"{path}: this safetensors file has no ntlguard metadata, so its architecture and classes are unknown. "
            "Give a model that 'ntlguard train' wrote."
        )
    fields = parse_document(
        metadata[METADATA_KEY], _Metadata, path=path, kind="model", newest=FORMAT_VERSION, remedy=_GET_AGAIN
    )
    return ModelSpec.model_validate(fields.model_dump())


def _check_container(path: Path) -> None:
    start = read_start(path, 64, "model")
    # A safetensors file starts with its header's length, which can begin with any bytes, then the header's brace.
    if start[8:9] != b"{":
        if start.startswith((_ZIP, *_PICKLES)):
            raise InputError(
                f"{path}: this is a pickle or a zip archive, as torch.save writes. Pickles can run code, so they "
                "are not opened. Give a .safetensors model."
            )
        problem = "the file is empty or cut short" if len(start) < 9 else "this is not a safetensors file"
        raise InputError(f"{path}: {problem}. Give the .safetensors model that 'ntlguard train' wrote.")
    if int.from_bytes(start[:8], "little") > MAX_HEADER_BYTES or os.path.getsize(path) > MAX_MODEL_BYTES:
        raise InputError(
            f"{path}: past the limits for a model ({MAX_MODEL_BYTES >> 30} GiB, with a header of "
            f"{MAX_HEADER_BYTES >> 20} MiB), or damaged. {_GET_AGAIN}"
        )
