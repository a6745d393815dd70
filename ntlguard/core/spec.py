"""What travels with a model's weights: its architecture, its classes and its preprocessing."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ntlguard.core.framing import Framing
from ntlguard.core.limits import MAX_CLASSES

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
