"""A network together with its preprocessing and class names: what ships."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.core.spec import ModelSpec, Preprocessing
from ntlguard.data.geometry import grey, resize
from ntlguard.models.sources import source_of
from ntlguard.models.wiring import Head, Wiring


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.mode = preprocessing.mode
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        if self.mode == "L":
            return (grey(pixels) - self.mean[:1]) / self.std[:1]
        normalised = (pixels - self.mean) / self.std
        return normalised.flip(1) if self.mode == "BGR" else normalised


@dataclass
class Trace:
    """What the last forward pass gave the head, and got out of the network."""

    head_input: Tensor = field(init=False)
    logits: Tensor = field(init=False)

    @property
    def features(self) -> Tensor:
        """The head's input, as one vector per image."""
        return self.head_input.mean((2, 3)) if self.head_input.ndim == 4 else self.head_input.flatten(1)


class Classifier(nn.Module):
    """Maps pixels (0 to 255, at the model's size) to fp32 logits."""

    def __init__(
        self, network: nn.Module, spec: ModelSpec, wiring: Wiring | None = None, outputs: int | None = None
    ) -> None:
        """The last two are for a network that is no stock one, and for one with a single logit."""
        super().__init__()
        self.network = network
        self.normalise: nn.Module = Normalise(spec.preprocessing)
        self.spec = spec
        self.source = source_of(spec.architecture)
        self.wiring = wiring or self.source
        self.outputs = outputs or len(spec.classes)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.wiring.by_class(self.network, self._inputs(pixels)).float()

    def _inputs(self, pixels: Tensor) -> Tensor:
        """Patches are square. A network that is not gets the square stretched to its shape."""
        preprocessing = self.spec.preprocessing
        return self.normalise(resize(pixels, preprocessing.shape, rounded=False) if preprocessing.width else pixels)

    def behind(self, preprocessing: Preprocessing) -> "Classifier":
        """The same network, not a copy, with other preprocessing."""
        spec = self.spec.model_copy(update={"preprocessing": preprocessing})
        return Classifier(self.network, spec, self.wiring, self.outputs)

    @property
    def has_head(self) -> bool:
        return self.wiring.head(self.network, self.outputs) is not None

    def head(self) -> Head:
        if (head := self.wiring.head(self.network, self.outputs)) is None:
            raise InputError(
                "--backbone: no Linear or Conv2d layer gives the network's scores, and this job needs that layer.",
                "Use another --method or --attack.",
            )
        return head

    def embed(self, pixels: Tensor) -> Tensor:
        """The backbone's pooled features, one vector per image. A head of several layers comes after them."""
        return self.wiring.embed(self.network, self._inputs(pixels), self.outputs)

    def embed_and_classify(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's input and the logits, from one pass."""
        with self.traced() as trace:
            self(pixels)
        return trace.features, trace.logits

    @contextmanager
    def traced(self) -> Iterator[Trace]:
        trace = Trace()
        if self.has_head:
            features = self.head().register_forward_pre_hook(lambda _, given: setattr(trace, "head_input", given[0]))
        else:
            features = self.register_forward_hook(lambda _, given, logits: setattr(trace, "head_input", logits))
        with features, self.register_forward_hook(lambda _, given, logits: setattr(trace, "logits", logits)):
            yield trace
