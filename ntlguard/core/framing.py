"""How a picture of any shape becomes a model's square input."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ntlguard.core.limits import MAX_SIZE, MIN_CROP, MIN_SIZE

Interpolation = Literal["bicubic", "bilinear"]


class Framing(BaseModel):
    """Resize, then keep the middle size x size pixels. By default that is a plain stretch."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    size: int = Field(ge=MIN_SIZE, le=MAX_SIZE)
    interpolation: Interpolation = "bicubic"
    resize: int | None = None
    """The side before the crop. None: `size`."""
    keep_aspect: bool = False
    """Resize the shorter side, instead of stretching both."""

    @model_validator(mode="after")
    def _crop_in_range(self) -> Self:
        if not self.size <= self.side <= round(self.size / MIN_CROP):
            raise ValueError(f"the crop should keep from {MIN_CROP} to 1 of the side")
        return self

    @property
    def side(self) -> int:
        return self.size if self.resize is None else self.resize

    @property
    def plain(self) -> bool:
        return self.side == self.size and not self.keep_aspect and self.interpolation == "bicubic"

    def at(self, size: int) -> "Framing":
        """The same view of a picture, with another number of pixels."""
        side = min(round(self.side * size / self.size), round(size / MIN_CROP))
        resize = None if side == size else side
        return Framing(size=size, interpolation=self.interpolation, resize=resize, keep_aspect=self.keep_aspect)
