"""A network together with its preprocessing and class names: what ships."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ntlguard.core.spec import ModelSpec, Preprocessing
from ntlguard.models.sources import source_of


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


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

    def __init__(self, network: nn.Module, spec: ModelSpec) -> None:
        super().__init__()
        self.network = network
        self.normalise: nn.Module = Normalise(spec.preprocessing)
        self.spec = spec
        self.source = source_of(spec.architecture)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.source.logits(self.network, self.normalise(pixels)).float()

    def behind(self, preprocessing: Preprocessing) -> "Classifier":
        """The same network, not a copy, with other preprocessing."""
        return Classifier(self.network, self.spec.model_copy(update={"preprocessing": preprocessing}))

    def head(self) -> nn.Linear | nn.Conv2d:
        return self.source.head(self.network, len(self.spec.classes))

    def embed(self, pixels: Tensor) -> Tensor:
        """The backbone's pooled features, one vector per image. A head of several layers comes after them."""
        return self.source.embed(self.network, self.normalise(pixels), len(self.spec.classes))

    def embed_and_classify(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's input and the logits, from one pass."""
        with self.traced() as trace:
            self(pixels)
        return trace.features, trace.logits

    @contextmanager
    def traced(self) -> Iterator[Trace]:
        trace = Trace()
        with (
            self.head().register_forward_pre_hook(lambda _, inputs: setattr(trace, "head_input", inputs[0])),
            self.register_forward_hook(lambda _, inputs, logits: setattr(trace, "logits", logits)),
        ):
            yield trace
