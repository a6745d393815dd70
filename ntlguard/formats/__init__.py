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
        "ort": "ntlguard.formats.ort_file:OrtFile",
        "pt2": "ntlguard.formats.exported_program:ExportedProgram",
        "numpy": "ntlguard.formats.numpy_file:NumpyFile",
        "keras": "ntlguard.formats.keras_file:KerasFile",
        "tflite": "ntlguard.formats.tflite_file:TfliteFile",
        "gguf": "ntlguard.formats.gguf_file:GgufFile",
        "openvino": "ntlguard.formats.openvino_file:OpenVinoFile",
        "coreml": "ntlguard.formats.coreml_file:CoreMlModel",
        "coreml-weights": "ntlguard.formats.coreml_blobs:CoreMlWeights",
    }
)


def model_suffixes() -> set[str]:
    return {suffix for kind in FORMATS.values() for suffix in kind.suffixes}
