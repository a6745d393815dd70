"""Read and rewrite model files. A new format is a module with a `ModelFormat`, and a line here."""

from typing import TYPE_CHECKING

from ntlguard.core.registry import Registry

if TYPE_CHECKING:
    from ntlguard.formats.base import ModelFormat

FORMATS: "Registry[type[ModelFormat]]" = Registry(
    {
        "folder": "ntlguard.formats.folder:ModelFolder",
        "safetensors": "ntlguard.formats.safetensors_file:SafetensorsFile",
        "pytorch": "ntlguard.formats.pytorch:PyTorchFile",
        "onnx": "ntlguard.formats.onnx_file:OnnxFile",
    }
)


def model_suffixes() -> set[str]:
    return {suffix for kind in FORMATS.values() for suffix in kind.suffixes}
