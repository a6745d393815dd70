"""What travels with a model's weights: its architecture, its classes and its preprocessing."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ntlguard.core.framing import Framing, unwritten
from ntlguard.core.limits import MAX_CLASSES

Positive = Annotated[float, Field(gt=0)]
Mode = Literal["RGB", "BGR", "L"]
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Preprocessing(Framing):
    """Frame an RGB image, round to 8 bits, divide by 255, subtract the mean, divide by the std."""

    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[Positive, Positive, Positive] = IMAGENET_STD
    mode: Mode = unwritten("RGB")
    """The channels that the network takes. `L` is one of grey, as Pillow makes it, with the first mean and std."""

    @property
    def channels(self) -> int:
        return 1 if self.mode == "L" else 3


class ModelSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    architecture: str
    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    preprocessing: Preprocessing
    config: dict[str, Any] | None = unwritten(None)
    """For a family whose names do not fix a network: the files that do, by name. They never name code."""
