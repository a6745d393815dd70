"""An ONNX file as a suspect."""

import math
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_MODEL_BYTES, MAX_ONNX_INPUT_VALUES
from ntlguard.core.spec import Preprocessing
from ntlguard.data.geometry import quantise, resize
from ntlguard.models.classifier import Normalise
from ntlguard.models.description import Description
from ntlguard.models.evaluation import Predictor, batch_size
from ntlguard.models.io.file import METADATA_KEY, spec_from
from ntlguard.models.io.weights import is_pickle, is_safetensors
from ntlguard.ownership.queries import DECLINED
from ntlguard.ownership.suspects.base import Hints, Suspect
from ntlguard.ownership.suspects.vocabulary import Vocabulary, labels_in

_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}
_USE_PYTHON = "Test it through a Python function (docs/suspects.md)."


class OnnxSuspect(Suspect):
    @classmethod
    def accepts(cls, given: object) -> bool:
        if not isinstance(given, Path) or given.is_dir():
            return False
        start = read_start(given, 64, "model")
        # A protocol buffer has no mark of its own, but ONNX's begins with its version, as field 1.
        return not is_safetensors(start) and not is_pickle(start) and (given.suffix == ".onnx" or start[:1] == b"\x08")

    def __init__(self, given: Path, hints: Hints) -> None:
        super().__init__(given, hints)
        self.path, self.name = given, str(given)
        self._session = _open(given)
        self._read_input()
        metadata = self._session.get_modelmeta().custom_metadata_map
        own = Description.of(spec_from(metadata[METADATA_KEY], given)) if METADATA_KEY in metadata else None
        said = hints.described(own)
        self.preprocessing, self.classes = said.preprocessing(), said.classes or hints.classes()
        self.normalises_itself = self._type is np.uint8

    def _read_input(self) -> None:
        inputs = self._session.get_inputs()
        kind = inputs[0].type.removeprefix("tensor(").removesuffix(")") if inputs else None
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or kind not in _TYPES:
            found = "; ".join(f"{one.type} {one.shape}" for one in inputs[:3]) or "nothing"
            raise InputError(f"{self.path}: it takes {found[:200]}, and not one batch of images.", _USE_PYTHON)
        shape = [length if isinstance(length, int) and length > 0 else None for length in inputs[0].shape]
        self._name, self._type = inputs[0].name, _TYPES[kind]
        self._channels_last = shape[1] not in (1, 3) and shape[3] in (1, 3)
        order = (0, 3, 1, 2) if self._channels_last else range(4)
        self._batch, self._channels, self._height, self._width = (shape[axis] for axis in order)
        if self._channels not in (1, 3, None):
            raise InputError(f"{self.path}: its input {inputs[0].shape} has neither 1 nor 3 channels.", _USE_PYTHON)
        if math.prod(filter(None, shape)) > MAX_ONNX_INPUT_VALUES:
            raise InputError(
                f"{self.path}: its input {inputs[0].shape} has over {MAX_ONNX_INPUT_VALUES:,} values.", _USE_PYTHON
            )

    def predictor(self, preprocessing: Preprocessing) -> Predictor:
        """The graph's own height and width, where it has them, beat the size in `preprocessing`."""
        shape = self._height or preprocessing.size, self._width or preprocessing.size
        step = self._batch or batch_size(max(shape))
        normalise, vocabulary = Normalise(preprocessing), Vocabulary(self.classes, blank=DECLINED)

        def run(batch: Tensor) -> list[object]:
            pixels = resize(batch.float(), shape, preprocessing.interpolation)
            if self._channels == 1:
                pixels = quantise(torch.einsum("nchw,c->nhw", pixels, torch.tensor([0.299, 0.587, 0.114])))[:, None]
            inputs = pixels if self.normalises_itself else normalise(pixels)[:, : pixels.shape[1]]
            if self._batch:
                inputs = inputs[torch.arange(self._batch) % len(inputs)]
            array = (inputs.permute(0, 2, 3, 1) if self._channels_last else inputs).numpy()
            try:
                outputs = self._session.run(None, {self._name: np.ascontiguousarray(array, self._type)})
            except Exception as error:
                raise InputError(
                    f"{self.path}: it fails on {shape[0]} x {shape[1]} images ({_cause(error)}).", "Give its --size."
                ) from error
            # Of several outputs, features among them, take one that has a score for each class.
            fitting = [one for one in outputs if np.shape(one)[1:2] == (len(self.classes),)]
            return labels_in((fitting or outputs)[0], len(inputs), str(self.path))[: len(batch)]

        return lambda images: torch.tensor([vocabulary.number(it) for batch in images.split(step) for it in run(batch)])


def _open(path: Path) -> Any:
    if not find_spec("onnxruntime"):
        raise InputError(
            f"{path}: an ONNX file needs onnxruntime, which this Python lacks.",
            "Install ntlguard with its onnx extra: pip install '.[onnx]' in a clone.",
        )
    if os.path.getsize(path) > MAX_MODEL_BYTES:
        raise InputError(f"{path}: over {MAX_MODEL_BYTES >> 30} GiB, too large for a model.", "Check the path.")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no other base.
        raise InputError(
            f"{path}: not an ONNX model, or a damaged one ({_cause(error)}).",
            "Copy it again, with any .data file that belongs to it.",
        ) from error


def _cause(error: Exception) -> str:
    return brief(Exception(str(error).rpartition(" : ")[2].rpartition("failed:")[2]))
