"""A network together with its preprocessing and class names: what ships."""

from typing import Annotated, Any

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from ntlguard.core.framing import Framing
from ntlguard.core.limits import MAX_CLASSES
from ntlguard.models.networks import Compact, Vgg

Positive = Annotated[float, Field(gt=0)]
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Preprocessing(Framing):
    """Frame an RGB image, round to 8 bits, divide by 255, subtract the mean, divide by the std."""

    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[Positive, Positive, Positive] = IMAGENET_STD


class ModelSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    architecture: str
    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    preprocessing: Preprocessing


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


class Classifier(nn.Module):
    """Maps pixels (0 to 255, at the model's size) to fp32 logits."""

    def __init__(self, network: nn.Module, spec: ModelSpec) -> None:
        super().__init__()
        self.network = network
        self.normalise: nn.Module = Normalise(spec.preprocessing)
        self.spec = spec

    def forward(self, pixels: Tensor) -> Tensor:
        logits = self.network(self.normalise(pixels))
        # In training, Inception and GoogLeNet also return their auxiliary heads' logits.
        return (logits[0] if isinstance(logits, tuple) else logits).float()

    def embed(self, pixels: Tensor) -> Tensor:
        """One feature vector per image, from before the head."""
        network: Any = self.network
        if isinstance(network, Compact | Vgg):
            return network.features(self.normalise(pixels)).mean((2, 3))
        if hasattr(network, "forward_head"):
            return network.forward_head(network.forward_features(self.normalise(pixels)), pre_logits=True)
        # torchvision's networks have no common way to ask, so the head's input is caught on its way.
        head, caught = self.linear_head(), []
        if head is None:
            return self(pixels)
        with head.register_forward_pre_hook(lambda _, inputs: caught.append(inputs[0])):
            self(pixels)
        return caught[-1]

    def embed_and_classify(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """What the last layer is given, as one vector per image, and the logits, from one pass."""
        caught: list[Tensor] = []
        with self.head().register_forward_pre_hook(lambda _, inputs: caught.append(inputs[0])):
            logits = self(pixels)
        features = caught[-1]
        return features.mean((2, 3)) if features.ndim == 4 else features.flatten(1), logits

    def head(self) -> nn.Linear | nn.Conv2d:
        """The last layer with an output for each class."""
        layers = (layer for layer in self.network.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
        return [layer for layer in layers if len(layer.weight) == len(self.spec.classes)][-1]

    def linear_head(self) -> nn.Linear | None:
        """The head, where it is a single linear layer on `embed`."""
        network: Any = self.network
        head: nn.Module | None
        if isinstance(network, Compact | Vgg):
            head = network.classifier
        elif hasattr(network, "get_classifier"):
            head = network.get_classifier()
        else:
            head = next((layer for layer in reversed(list(network.modules())) if isinstance(layer, nn.Linear)), None)
        return head if isinstance(head, nn.Linear) else None
