"""How far chance may have moved a cell, and whether a claim outlasts that."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from statistics import NormalDist, mean, stdev

import numpy as np
from numpy.typing import NDArray

from ntlguard.research.reproduction.schema import Figures

Interval = tuple[float, float]

LEVEL = 0.95
_TAIL = (1 - LEVEL) / 2
_DRAWS = 1000


def interval(seeds: Sequence[float], images: int) -> Interval:
    """Of a mean accuracy. The seeds share their held-out images, so more seeds do not narrow that part."""
    from scipy import stats

    centre, count = mean(seeds), len(seeds)
    low, high = stats.binomtest(round(centre * images), images).proportion_ci(LEVEL, method="wilson")
    training = stats.t.isf(_TAIL, count - 1) * stdev(seeds) / math.sqrt(count) if count > 1 else 0
    below, above = math.hypot(centre - low, training), math.hypot(high - centre, training)
    return round(max(0, centre - below), 4), round(min(1, centre + above), 4)


@cache
def _errors(column: int) -> NDArray[np.float64]:
    """Evenly spaced quantiles of a normal, in a fixed order for each column. An interval's ends are -1 and 1."""
    normal = NormalDist(0, 1 / NormalDist().inv_cdf(1 - _TAIL))
    # RandomState's stream is frozen, so a verdict is the same under every release of NumPy.
    return np.array(
        [normal.inv_cdf((draw + 0.5) / _DRAWS) for draw in np.random.RandomState(column).permutation(_DRAWS)]
    )


def verdict(holds: Callable[[Figures], bool], figures: Figures, intervals: Mapping[str, Interval]) -> bool | None:
    """What `holds` says of nearly all draws from the intervals. None: it is too close to call."""
    draws = {}
    for number, (column, centre) in enumerate(figures.items()):
        errors, (low, high) = _errors(number), intervals.get(column, (centre, centre))
        draws[column] = (centre + errors * np.where(errors < 0, centre - low, high - centre)).tolist()
    share = mean(holds({column: drawn[draw] for column, drawn in draws.items()}) for draw in range(_DRAWS))
    return True if share >= 1 - _TAIL else False if share <= _TAIL else None
