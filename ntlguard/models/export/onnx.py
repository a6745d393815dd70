"""A model as one ONNX file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ntlguard.core.errors import InputError, brief
from ntlguard.core.limits import MAX_ONNX_BYTES
from ntlguard.models.classifier import Classifier
from ntlguard.models.io.file import METADATA_KEY, metadata_of

ONNX_FILE = "model.onnx"


class _Logits(torch.nn.Module):
    """A network that may return more than its logits, or only one."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.network, self.wiring = classifier.network, classifier.wiring

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.wiring.by_class(self.network, images)


def onnx_files(classifier: Classifier) -> dict[str, bytes]:
    """The graph takes a batch of normalised images, of any length, and gives logits."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise InputError(
            f"--format onnx: it needs {', '.join(missing)}, which this Python lacks.",
            "Install ntlguard with its onnx extra: pip install '.[onnx]' in a clone.",
        )
    spec = classifier.spec
    if sum(tensor.nbytes for tensor in classifier.network.state_dict().values()) > MAX_ONNX_BYTES:
        raise InputError(
            f"--format onnx: {spec.architecture} has over {MAX_ONNX_BYTES / 10**9:g} GB of weights, more than one "
            "ONNX file holds.",
            "Use --format timm.",
        )
    is_stock = classifier.wiring is classifier.source and classifier.outputs > 1
    try:
        with _silenced():
            program = torch.onnx.export(
                classifier.network if is_stock else _Logits(classifier).eval(),
                (torch.zeros(2, spec.preprocessing.channels, *spec.preprocessing.shape),),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"--format onnx: PyTorch cannot express {spec.architecture} in ONNX ({brief(error.__cause__ or error)}).",
            "Use --format timm, or ship the model file.",
        ) from error
    assert program is not None
    graph = program.model_proto
    _strip(graph)
    graph.metadata_props.add(key=METADATA_KEY, value=metadata_of(spec))
    return {ONNX_FILE: graph.SerializeToString()}


def _strip(message: Any) -> None:
    """The exporter notes each node's stack trace, which holds the owner's paths and user name."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _strip(inner)


@contextmanager
def _silenced() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def onnx_targets(place: Path) -> list[Path]:
    # This also keeps --force away from keys and data sets.
    if place.suffix.lower() != ".onnx":
        raise InputError(f"--out {place}: an ONNX export is one file.", "Give a name that ends in .onnx.")
    return [place]
