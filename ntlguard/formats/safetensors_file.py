"""A safetensors file."""

from pathlib import Path

from torch import Tensor

from ntlguard.core.files import read_start
from ntlguard.formats.mapped import map_file
from ntlguard.formats.patched import PatchedFile
from ntlguard.formats.pickled_objects import Where
from ntlguard.formats.refusals import reading, require_model_size, require_unsealed
from ntlguard.formats.safetensors_codec import is_safetensors, parse_safetensors
from ntlguard.formats.sets import choose_weights
from ntlguard.formats.tensors import Tensors


class SafetensorsFile(PatchedFile):
    suffixes = (".safetensors",)
    has_sets = True

    def __init__(self, path: Path, weights: str | None = None) -> None:
        content, tensors, self.metadata = read_safetensors(path)
        whole: dict[Where, Tensor] = {(name,): tensor for name, tensor in tensors.items()}
        has_layers = any(tensor.ndim > 1 for tensor in tensors.values())  # A shard may have none.
        super().__init__(path, content, whole, choose_weights(whole, weights, path) if has_layers else list(whole))

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return path.is_file() and is_safetensors(read_start(path, 64, "model"))


def read_safetensors(path: Path) -> tuple[memoryview, Tensors, dict[str, str]]:
    """Return its bytes, its tensors, finite or not, and its metadata."""
    require_unsealed(path, start := read_start(path, 64, "model"))
    require_model_size(path, 0, int.from_bytes(start[:8], "little") if is_safetensors(start) else 0)
    with reading(path):
        return (content := map_file(path)), *parse_safetensors(content)
