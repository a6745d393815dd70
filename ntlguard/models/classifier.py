"""A network together with its preprocessing and class names: what ships."""

from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from ntlguard.core.limits import MAX_CLASSES, MAX_SIZE, MIN_SIZE
from ntlguard.models.networks import Compact, Vgg

Positive = Annotated[float, Field(gt=0)]


class Preprocessing(BaseModel):
    """Stretch RGB to size x size, round to 8 bits, divide by 255, subtract the mean, divide by the std."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    size: int = Field(ge=MIN_SIZE, le=MAX_SIZE)
    interpolation: Literal["bicubic"] = "bicubic"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)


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
        self.normalise = Normalise(spec.preprocessing)
        self.spec = spec

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(self.normalise(pixels)).float()

    def embed(self, pixels: Tensor) -> Tensor:
        """One feature vector per image, from before the head."""
        images = self.normalise(pixels)
        network: Any = self.network
        if isinstance(network, Compact | Vgg):
            return network.features(images).mean((2, 3))
        return network.forward_head(network.forward_features(images), pre_logits=True)

    def linear_head(self) -> nn.Linear | None:
        """The head, where it is a single linear layer on `embed`."""
        network: Any = self.network
        head = network.classifier if isinstance(network, Compact | Vgg) else network.get_classifier()
        return head if isinstance(head, nn.Linear) else None
