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
from ntlguard.models.file import METADATA_KEY, metadata_of

ONNX_FILE = "model.onnx"


class _Logits(torch.nn.Module):
    """A network that may return more than its logits, or only one."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.network, self.wiring = classifier.network, classifier.wiring

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.wiring.by_class(self.network, images)


def require_exporter(origin: str) -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise InputError(
            f"{origin}: it needs {', '.join(missing)}, which this Python lacks.",
            "Install ntlguard with its onnx extra: pip install '.[onnx]' in a clone.",
        )


def graph_of(module: torch.nn.Module, example: torch.Tensor, takes: str, gives: str) -> Any:
    """For a batch of any length."""
    with _silenced():
        program = torch.onnx.export(
            module,
            (example,),
            input_names=[takes],
            output_names=[gives],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    _strip(graph)
    return graph


def onnx_files(classifier: Classifier) -> dict[str, bytes]:
    """The graph takes a batch of normalised images, and gives logits."""
    require_exporter("--format onnx")
    spec = classifier.spec
    if sum(tensor.nbytes for tensor in classifier.network.state_dict().values()) > MAX_ONNX_BYTES:
        raise InputError(
            f"--format onnx: {spec.architecture} has over {MAX_ONNX_BYTES / 10**9:g} GB of weights, more than one "
            "ONNX file holds.",
            "Use --format timm.",
        )
    is_stock = classifier.wiring is classifier.source and classifier.outputs > 1
    example = torch.zeros(2, spec.preprocessing.channels, *spec.preprocessing.shape)
    try:
        graph = graph_of(classifier.network if is_stock else _Logits(classifier).eval(), example, "images", "logits")
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"--format onnx: PyTorch cannot express {spec.architecture} in ONNX ({brief(error.__cause__ or error)}).",
            "Use --format timm, or ship the model file.",
        ) from error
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
