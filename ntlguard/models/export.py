"""A model in formats that run without ntlguard. An export holds what the model file holds, and nothing more."""

import json
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import safetensors.torch
import torch

from ntlguard.core.errors import InputError, brief
from ntlguard.core.limits import MAX_ONNX_BYTES
from ntlguard.models.backbones import TIMM
from ntlguard.models.classifier import Classifier
from ntlguard.models.file import METADATA_KEY, metadata_of, tensors_of

ONNX_FILE = "model.onnx"
TIMM_FILES = ("config.json", "model.safetensors")


def onnx_files(classifier: Classifier) -> dict[str, bytes]:
    """The graph takes normalised N x 3 x size x size floats, for any N, and gives logits."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise InputError(
            f"--format onnx: it needs {', '.join(missing)}, which this Python lacks. "
            "Install ntlguard with its onnx extra: pip install '.[onnx]' in a clone."
        )
    spec = classifier.spec
    if sum(tensor.nbytes for tensor in classifier.network.state_dict().values()) > MAX_ONNX_BYTES:
        raise InputError(
            f"--format onnx: {spec.architecture} has over {MAX_ONNX_BYTES / 10**9:g} GB of weights, more than one "
            "ONNX file holds. Use --format timm."
        )
    size = spec.preprocessing.size
    try:
        with _silenced():
            program = torch.onnx.export(
                classifier.network,
                (torch.zeros(2, 3, size, size),),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"--format onnx: PyTorch cannot express {spec.architecture} in ONNX ({brief(error.__cause__ or error)}). "
            "Use --format timm, or ship the model file."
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


def timm_files(classifier: Classifier) -> dict[str, bytes]:
    """A folder for `timm.create_model('local-dir:PATH', pretrained=True)`."""
    spec = classifier.spec
    if not spec.architecture.startswith(TIMM):
        raise InputError(
            f"--format timm: the backbone '{spec.architecture}' is not timm's, so timm cannot build it. "
            "Use --format onnx, or train with --backbone timm:NAME."
        )
    published: Any = classifier.network.pretrained_cfg
    size, side = spec.preprocessing.size, spec.preprocessing.side
    # timm rounds size / crop_pct down.
    share = size / side if math.floor(size / (size / side)) == side else math.nextafter(size / side, 0)
    # timm's own saver would keep ImageNet's preprocessing and class count.
    config = {
        "architecture": spec.architecture.removeprefix(TIMM),
        "num_classes": len(spec.classes),
        "label_names": spec.classes,
        "model_args": {"img_size": size} if published.get("fixed_input_size") else {},
        "pretrained_cfg": {
            **{name: published[name] for name in ("first_conv", "classifier", "fixed_input_size") if name in published},
            **spec.preprocessing.model_dump(include={"interpolation", "mean", "std"}),
            "input_size": [3, size, size],
            "crop_pct": share,
            "crop_mode": "center" if spec.preprocessing.keep_aspect else "squash",
            "num_classes": len(spec.classes),
        },
    }
    contents = (json.dumps(config, indent=2) + "\n").encode(), safetensors.torch.save(tensors_of(classifier.network))
    return dict(zip(TIMM_FILES, contents, strict=True))


FORMATS: dict[str, Callable[[Classifier], dict[str, bytes]]] = {"onnx": onnx_files, "timm": timm_files}
