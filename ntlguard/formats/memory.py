"""A model whose files are held in memory, and must not reach the disk."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.formats.base import LoadedModel, Transform
from ntlguard.formats.pickled_objects import Where
from ntlguard.formats.pickles import Checkpoint
from ntlguard.formats.pytorch import is_pickle
from ntlguard.formats.refusals import reading
from ntlguard.formats.safetensors_codec import is_safetensors, parse_safetensors
from ntlguard.formats.sets import choose_weights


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
            with reading(path):
                if is_pickle(content):
                    whole |= Checkpoint(memoryview(content)).tensors
                elif is_safetensors(content) and (configuration is None or name.endswith(".safetensors")):
                    tensors, self.metadata = parse_safetensors(memoryview(content))
                    whole |= {(own,): tensor for own, tensor in tensors.items()}
        if not whole:
            raise InputError(
                f"{path}: it holds no safetensors or PyTorch model.",
                "For an ONNX file, give ONNX Runtime what 'age --decrypt' or pyrage.decrypt returns.",
            )
        self.tensors = {where[-1]: whole[where] for where in choose_weights(whole, weights, path)}

    def write(self, out: Path, transform: Transform) -> dict[Path, bytes]:
        raise InputError(f"{self.path}: a sealed model is never written out.", "Open it with 'age --decrypt'.")
