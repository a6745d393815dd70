"""The two-sided statistic: a sum of squares of the noise along directions that are orthonormal, and fixed without it.

For k such directions, the sum is over k + 2 sqrt(kt) + 2t with probability at most exp(-t) (Hsu, Kakade and Zhang,
2012). It is given as the z that has the same bound, which is sqrt(2t).
"""

import math

import torch
from torch import Tensor


def clearest_subset(squares: Tensor, counts: Tensor) -> tuple[float, list[int]]:
    """Return the z of those parts that show the noise best, and their numbers. It allows for the choice.

    Each part has a sum of `squares` over some `counts` of directions. The j best of n are one of C(n, j) subsets of
    that size, and there are n sizes.
    """
    if not (parts := len(squares)):
        return 0, []
    squares, counts = squares.double(), counts.double()
    order = ((squares - counts) / counts.sqrt()).argsort(descending=True, stable=True)
    total, k, j = squares[order].cumsum(0), counts[order].cumsum(0), torch.arange(1, parts + 1).double()
    t = ((2 * total.maximum(k) - k).sqrt() - k.sqrt()).square() / 4
    t -= math.log(parts) + math.lgamma(parts + 1) - (j + 1).lgamma() - (parts - j + 1).lgamma()
    return math.sqrt(2 * max(0, float(t.max()))), order[: int(t.argmax()) + 1].tolist()
