"""Feed images to any format's session: normalised, in its layout and in batches that it takes."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.errors import InputError, brief
from ntlguard.core.framing import Shape
from ntlguard.core.limits import MAX_ONNX_INPUT_VALUES
from ntlguard.core.spec import Preprocessing
from ntlguard.data.geometry import grey, quantise, resize
from ntlguard.formats.base import Session
from ntlguard.models.classifier import Normalise
from ntlguard.models.evaluation import batch_size

_TYPES = ("float32", "float16", "float64", "uint8")
_TRIAL_BATCH = 3
_USE_PYTHON = "Test it through a Python function (docs/suspects.md)."


class ImageSession:
    def __init__(self, session: Session, path: Path) -> None:
        self._session, self.path, self.metadata, self._tried = session, path, session.metadata, False
        inputs = session.inputs
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].dtype not in _TYPES:
            found = "; ".join(f"{one.dtype} {one.shape}" for one in inputs[:3]) or "nothing"
            raise InputError(f"{self.path}: it takes {found[:200]}, and not one batch of images.", _USE_PYTHON)
        self._type, shape = inputs[0]
        self.takes_bytes = self._type == "uint8"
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
        return any(np.shape(output)[:1] == (_TRIAL_BATCH,) for output in outputs)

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
            return self._session.run(np.ascontiguousarray(array, self._type))
        except Exception as error:
            raise InputError(
                f"{self.path}: it fails on {shape[0]} x {shape[1]} images ({brief(error)}).",
                _USE_PYTHON if self.height and self.width else "Give its --size.",
            ) from error

    def _shape(self, preprocessing: Preprocessing) -> Shape:
        """The graph's own height and width, where it has them, beat those in `preprocessing`."""
        return self.height or preprocessing.shape[0], self.width or preprocessing.shape[1]
