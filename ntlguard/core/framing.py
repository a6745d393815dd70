"""How a picture of any shape becomes a model's input."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ntlguard.core.limits import MAX_SIZE, MIN_CROP, MIN_SIZE

Interpolation = Literal["bicubic", "bilinear", "nearest"]
Shape = tuple[int, int]
"""Height and width."""


def as_shape(size: int | Shape) -> Shape:
    return (size, size) if isinstance(size, int) else size


def spelled_size(size: int | Shape) -> str:
    """As `--size` takes it."""
    height, width = as_shape(size)
    return str(height) if height == width else f"{height}x{width}"


def unwritten(default: Any, **limits: Any) -> Any:
    """A field that is left out while it has its default, so that the files and digests of earlier releases stay."""
    return Field(default=default, exclude_if=lambda value: value == default, **limits)


class Framing(BaseModel):
    """Resize, then keep the middle size x size pixels. By default that is a plain stretch."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    size: int = Field(ge=MIN_SIZE, le=MAX_SIZE)
    interpolation: Interpolation = "bicubic"
    resize: int | None = None
    """The side before the crop. None: `size`."""
    keep_aspect: bool = False
    """Resize the shorter side, instead of stretching both."""
    width: int | None = unwritten(None, ge=MIN_SIZE, le=MAX_SIZE)
    """Of an input that is not square. `size` and `resize` are then heights."""
    resize_width: int | None = unwritten(None)
    round_down: bool = unwritten(False)
    """Where an odd margin puts the crop: as transformers does, and not to the even place, as torchvision does."""

    @model_validator(mode="after")
    def _crop_in_range(self) -> Self:
        if not all(kept <= side <= round(kept / MIN_CROP) for kept, side in zip(self.shape, self.sides, strict=True)):
            raise ValueError(f"the crop should keep from {MIN_CROP} to 1 of the side")
        return self

    @property
    def side(self) -> int:
        return self.size if self.resize is None else self.resize

    @property
    def shape(self) -> Shape:
        return self.size, self.width or self.size

    @property
    def square(self) -> int:
        """The side of a square that loses nothing of an input, when that is stretched to it."""
        return max(self.shape)

    @property
    def sides(self) -> Shape:
        """Before the crop."""
        return self.side, (self.resize_width or self.width) if self.width else self.side

    @property
    def plain(self) -> bool:
        return self.sides == as_shape(self.size) and not self.keep_aspect and self.interpolation == "bicubic"

    @property
    def framing(self) -> "Framing":
        """Without the fields that a subclass adds."""
        return Framing(**self.model_dump(include=set(Framing.model_fields)))

    def at(self, size: int) -> "Framing":
        """The same view of a picture, as a square with another number of pixels."""
        side = min(round(self.side * size / self.size), round(size / MIN_CROP))
        same = self.model_dump(include={"interpolation", "round_down"})
        # A square that is stretched back to the input's shape must hold the whole picture.
        return Framing(
            size=size, resize=None if side == size else side, keep_aspect=self.keep_aspect and not self.width, **same
        )
