"""An ONNX graph that takes a batch of images, in ONNX Runtime."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.framing import Shape
from ntlguard.core.limits import MAX_ONNX_INPUT_VALUES
from ntlguard.core.spec import Preprocessing
from ntlguard.data.geometry import grey, quantise, resize
from ntlguard.models.classifier import Normalise
from ntlguard.models.evaluation import batch_size
from ntlguard.models.io.onnx_graph import cause_of, damaged, require_onnx

_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}
_TRIAL_BATCH = 3
_USE_PYTHON = "Test it through a Python function (docs/suspects.md)."


class OnnxSession:
    def __init__(self, path: Path, content: bytes | None = None) -> None:
        """With `content`, the path only names it."""
        require_onnx(path, "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            self._session = onnxruntime.InferenceSession(content or path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no other base.
            raise damaged(path, error) from error
        self.path = path
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._tried = False
        self._read_input()
        self.takes_bytes = self._type is np.uint8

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
        self._batch, self._channels, self.height, self.width = (shape[axis] for axis in order)
        if self._channels not in (1, 3, None):
            raise InputError(f"{self.path}: its input {inputs[0].shape} has neither 1 nor 3 channels.", _USE_PYTHON)
        if math.prod(filter(None, shape)) > MAX_ONNX_INPUT_VALUES:
            raise InputError(
                f"{self.path}: its input {inputs[0].shape} has over {MAX_ONNX_INPUT_VALUES:,} values.", _USE_PYTHON
            )

    def batches(self, images: Tensor, preprocessing: Preprocessing) -> tuple[Tensor, ...]:
        if self._batch is None and not self._tried:
            self._tried, self._batch = True, None if self._takes_batches(images, preprocessing) else 1
        return images.split(self._batch or batch_size(self._shape(preprocessing)))

    def _takes_batches(self, images: Tensor, preprocessing: Preprocessing) -> bool:
        """A graph may declare a free batch and still have been traced for one image."""
        try:
            outputs = self.run(images[:1].expand(_TRIAL_BATCH, -1, -1, -1), preprocessing)
        except InputError:
            return False
        return any(np.shape(it)[:1] == (_TRIAL_BATCH,) for it in outputs)

    def rows(self, batch: Tensor) -> int:
        """Of each output. A short batch is filled up for a graph whose own is fixed."""
        return self._batch or len(batch)

    def run(self, batch: Tensor, preprocessing: Preprocessing) -> list[Any]:
        shape = self._shape(preprocessing)
        pixels = resize(batch.float(), shape, preprocessing.interpolation)
        if self.takes_bytes:
            inputs = quantise(grey(pixels)) if self._channels == 1 else pixels
        else:
            mode = "L" if self._channels == 1 else "BGR" if preprocessing.mode == "BGR" else "RGB"
            inputs = Normalise(preprocessing.model_copy(update={"mode": mode}))(pixels)
        if self._batch:
            inputs = inputs[torch.arange(self._batch) % len(inputs)]
        array = (inputs.permute(0, 2, 3, 1) if self._channels_last else inputs).numpy()
        try:
            return self._session.run(None, {self._name: np.ascontiguousarray(array, self._type)})
        except Exception as error:
            raise InputError(
                f"{self.path}: it fails on {shape[0]} x {shape[1]} images ({cause_of(error)}).",
                _USE_PYTHON if self.height and self.width else "Give its --size.",
            ) from error

    def _shape(self, preprocessing: Preprocessing) -> Shape:
        """The graph's own height and width, where it has them, beat those in `preprocessing`."""
        return self.height or preprocessing.shape[0], self.width or preprocessing.shape[1]
