"""A model whose files are held in memory, and must not reach the disk."""

import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.formats.base import LoadedModel, Transform
from ntlguard.formats.pickles import Where
from ntlguard.formats.sets import choose_weights
from ntlguard.formats.weights import damaged, is_pickle, is_safetensors, parse_checkpoint


class ModelInMemory(LoadedModel):
    """It is only loaded."""

    suffixes = ()

    def __init__(
        self, path: Path, files: Mapping[str, bytes], weights: str | None, configuration: Path | None = None
    ) -> None:
        """`path` names it in messages. `configuration` is a folder with those of its files that are no weights."""
        self.path, self.configuration = path, configuration
        whole: dict[Where, Tensor] = {}
        for name, content in files.items():
            if is_pickle(content):
                whole |= parse_checkpoint(content, path).tensors
            elif is_safetensors(content) and (configuration is None or name.endswith(".safetensors")):
                try:
                    whole |= {(name,): tensor for name, tensor in safetensors.torch.load(content).items()}
                except SafetensorError as error:
                    raise damaged(path, error) from error
                header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
                self.metadata = header.get("__metadata__") or {}
        if not whole:
            raise InputError(
                f"{path}: it holds no safetensors or PyTorch model.",
                "For an ONNX file, give ONNX Runtime what 'age --decrypt' or pyrage.decrypt returns.",
            )
        self.tensors = {where[-1]: whole[where] for where in choose_weights(whole, weights, path)}

    def write(self, out: Path, transform: Transform) -> dict[Path, bytes]:
        raise InputError(f"{self.path}: a sealed model is never written out.", "Open it with 'age --decrypt'.")
