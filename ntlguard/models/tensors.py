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
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
