"""Where a tensor's quiet noise lies: axes of the layer's input, in blocks, and how much noise each of them takes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

# Sums of whole numbers are exact in any order, so a customer's copy is the same on every machine.
UNIT = 2**14


@dataclass(frozen=True)
class Shaping:
    axes: Tensor
    """Blocks x axes x entries, in whole multiples of 1 / UNIT. The last block may reach past the end of a row."""
    gains: Tensor
    """For each axis in turn."""

    def __post_init__(self) -> None:
        # Rows of any other length would share signs, and a claimant could inflate z.
        blocks, count, entries = self.axes.shape
        if count != entries or self.gains.shape != (blocks * count,):
            raise ValueError("its axes and gains do not fit each other")

    @classmethod
    def of(cls, axes: Tensor, gains: Tensor) -> "Shaping":
        return cls((axes * UNIT).round().short().contiguous(), gains.float().flatten())

    def along(self, rows: Tensor) -> Tensor:
        """Return each row's coordinates on the axes."""
        padded = F.pad(rows.flatten(1), (0, len(self.gains) - rows[0].numel())).unflatten(1, (len(self.axes), -1))
        return torch.einsum("rbe,bae->rba", padded, self.axes.to(rows.dtype)).flatten(1) / UNIT

    def rows(self, coordinates: Tensor, like: Tensor) -> Tensor:
        """Return the rows that have these coordinates, in the shape of `like`."""
        blocks = coordinates.unflatten(1, (len(self.axes), -1))
        padded = torch.einsum("rba,bae->rbe", blocks, self.axes.to(blocks.dtype)).flatten(1) / UNIT
        return padded[:, : like[0].numel()].reshape(like.shape)

    def noise(self, drawn: Tensor, like: Tensor) -> Tensor:
        whole = (drawn.view(len(like), -1).double() * self.gains.double() * UNIT).round()
        return (self.rows(whole, like) / UNIT).float()
