"""An embedder's answer for an image is its nearest neighbour among the others."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.runners.tasks import CountedTask, Reader, arrays_in

_POOLED = ("image_embeds", "pooler_output")
# Copies of one image are equally near, but for rounding.
_TIED = 1e-6


class NearestNeighbour(CountedTask):
    """Outputs are images x features."""

    called, answer = "an embedder", "nearest neighbours"

    def reader(self, outputs: Any) -> Reader | None:
        return _embeddings if any(array.ndim > 1 and array[0].numel() > 1 for array in arrays_in(outputs)) else None

    def answers(self, outputs: Tensor) -> Tensor:
        return _cosines(outputs).argmax(1)

    def changed(self, before: Tensor, after: Tensor) -> Tensor:
        cosines = _cosines(before)
        return cosines.gather(1, self.answers(after)[:, None])[:, 0] < cosines.amax(1) - _TIED


def _cosines(embeddings: Tensor) -> Tensor:
    unit = F.normalize(embeddings.double())
    return (unit @ unit.T).fill_diagonal_(-torch.inf)


def _embeddings(outputs: Any) -> Tensor:
    """A pooled vector if there is one, or else the first token, or the mean of a feature map."""
    named = [outputs[name] for name in _POOLED if name in outputs] if isinstance(outputs, Mapping) else []
    arrays = [array for array in arrays_in(named or outputs) if array.ndim > 1]
    found = next((array for array in arrays if array.ndim == 2), arrays[0])
    return found[:, 0] if found.ndim == 3 else found.reshape(*found.shape[:2], -1).mean(2)
