"""A network's tensors, as a file holds them."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ntlguard.core.files import canonical_json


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
        digest.update(_bytes(tensor).numpy().data)
    return digest.hexdigest()


def twins_in(tensors: Mapping[str, Tensor]) -> dict[str, list[str]]:
    """For each name, all the names under which its very values lie. A tied or shared layer has several."""
    candidates: dict[object, list[list[str]]] = {}
    found = {}
    for name, tensor in tensors.items():
        corner = tensor[(0,) * (tensor.ndim - 1)][:8].tolist() if tensor.ndim > 1 and tensor.numel() else name
        groups = candidates.setdefault((tensor.shape, tensor.dtype, str(corner)), [])
        group = next((group for group in groups if _bytes(tensors[group[0]]).equal(_bytes(tensor))), None)
        if group is None:
            groups.append(group := [])
        group.append(name)
        found[name] = group
    return found


def with_twins(changes: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same changes under every name of a changed tensor, so that tied layers stay equal."""
    twins = twins_in(tensors)
    return {twin: values for name, values in changes.items() for twin in twins[name]} | dict(changes)


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.contiguous().flatten().view(torch.uint8)
