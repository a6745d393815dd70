"""A model that runs with some of its tensors changed, and shows its head's input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.errors import InputError
from ntlguard.core.spec import ModelSpec
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import batch_size
from ntlguard.models.io.fitting import fit_to
from ntlguard.models.io.onnx_graph import OnnxGraph
from ntlguard.models.io.onnx_session import OnnxSession
from ntlguard.models.io.weights import Tensors
from ntlguard.models.tensors import with_twins
from ntlguard.runtime import fp32_products

ONNX = "onnx"
"""In place of an architecture's name."""


class Outputs(NamedTuple):
    features: Tensor
    logits: Tensor

    @classmethod
    def join(cls, parts: "list[Outputs]") -> "Outputs":
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class Runner(ABC):
    spec: ModelSpec
    tensors: Tensors
    """By the names in its file, as `head` is."""
    head: str | None
    """None where no one layer gives the logits."""

    @abstractmethod
    def with_changes(self, changes: Mapping[str, Tensor]) -> Callable[[Tensor], Outputs]:
        """From pixels at its size."""


class TorchRunner(Runner):
    def __init__(self, model: Classifier, tensors: Tensors, device: torch.device) -> None:
        """It takes the model over, and loads other weights into it."""
        self.spec, self.tensors, self._model, self._device = model.spec, tensors, model.eval(), device
        state, names = model.network.state_dict(keep_vars=True), fit_to(model.network, tensors).names
        self.head = next(
            (names.get(name) for name, it in state.items() if model.has_head and it is model.head().weight), None
        )
        model.source.runtime(device).place(model)
        self._loaded: object = None

    def with_changes(self, changes: Mapping[str, Tensor]) -> Callable[[Tensor], Outputs]:
        state = fit_to(self._model.network, {**self.tensors, **with_twins(changes, self.tensors)}).tensors

        @torch.no_grad()
        @fp32_products(self._device)
        def run(images: Tensor) -> Outputs:
            if self._loaded is not state:  # All share one network.
                self._model.network.load_state_dict(state, strict=False)
                self._loaded = state
            batches = (it.to(self._device).float() for it in images.split(batch_size(images.shape[-2:], self._device)))
            found = (self._model.embed_and_classify(it.contiguous(memory_format=torch.channels_last)) for it in batches)
            return Outputs.join([Outputs(features.cpu(), logits.cpu()) for features, logits in found])

        return run


class OnnxRunner(Runner):
    def __init__(self, spec: ModelSpec, tensors: Tensors, graph: OnnxGraph, path: Path) -> None:
        assert graph.head is not None
        self.spec, self.tensors, self.head, self.graph, self._path = spec, tensors, graph.head, graph, path

    def with_changes(self, changes: Mapping[str, Tensor]) -> Callable[[Tensor], Outputs]:
        state = {**{name: self.tensors[name] for name in self.graph.layer_names}, **with_twins(changes, self.tensors)}
        session = OnnxSession(self._path, self.graph.serialise(state, show_features=True))
        outputs, preprocessing = len(self.tensors[str(self.head)]), self.spec.preprocessing

        def one(batch: Tensor) -> Outputs:
            *given, features = session.run(batch, preprocessing)
            fitting = (it for it in given if np.size(it) == session.rows(batch) * outputs)
            scores = next((it for it in fitting if np.asarray(it).dtype.kind == "f"), None)
            if scores is None or features.ndim not in (2, 4):
                raise InputError(
                    f"{self._path}: it gives no score for each output of its last layer.", "Mark it without --data."
                )
            logits = torch.tensor(scores).float().view(-1, outputs)
            if outputs == 1:
                logits = F.pad(logits.logit(1e-7) if self.graph.ends_in_sigmoid else logits, (1, 0))
            elif (logits >= 0).all() and torch.allclose(logits.sum(1), torch.ones(()), atol=1e-2):  # A softmax.
                logits = logits.clamp(min=1e-37).log()
            pooled = torch.tensor(features).float().reshape(len(logits), features.shape[1], -1).mean(2)
            return Outputs(pooled[: len(batch)], logits[: len(batch)])

        return lambda images: Outputs.join(list(map(one, session.batches(images, preprocessing))))
