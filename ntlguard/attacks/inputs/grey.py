"""Turn each image grey first."""

from torch import Tensor

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.geometry import quantise

LUMA = (0.299, 0.587, 0.114)


def _grey(images: Tensor) -> Tensor:
    return quantise((images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)).expand_as(images)


def attacks(thief: Thief) -> list[Attack]:
    return on_inputs(thief, "grey", "Turn each image grey", {"by brightness": _grey})
