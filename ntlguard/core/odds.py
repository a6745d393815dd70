"""A p-value in words."""

import math

_MOST_ZEROS = 20
_SMALLEST_LOG10_P = -100


def spelled(log10_p: float) -> str:
    """Rounded up."""
    if log10_p < _SMALLEST_LOG10_P:
        return f"< 1e{_SMALLEST_LOG10_P}"
    if log10_p > -2:
        return f"{math.ceil(100 * 10**log10_p) / 100:g}"
    power = math.floor(log10_p)
    digit = math.ceil(10 ** (log10_p - power) - 1e-9)
    return f"1e{power + 1}" if digit == 10 else f"{digit}e{power}"


def p_is(log10_p: float) -> str:
    return f"p {'= ' * (log10_p >= _SMALLEST_LOG10_P)}{spelled(log10_p)}"


def odds(log10_p: float) -> str:
    """Rounded towards the likelier, so that the words never claim more than the number."""
    if log10_p > -2:
        return f"for up to {math.ceil(100 * 10**log10_p)} keys in 100"
    zeros = math.floor(-max(log10_p, _SMALLEST_LOG10_P))
    if zeros > _MOST_ZEROS:
        return f"for at most 1 key in a number with {zeros:,} zeros"
    return f"for at most 1 key in {int(10 ** (-log10_p - zeros) + 1e-9) * 10**zeros:,}"
