"""The conditions for a protection to count as taken. docs/commands.md lists them."""

from torch import Tensor

from ntlguard.core.results import Check
from ntlguard.models.evaluation import chance, least_useful_accuracy

MAX_COST = 0.05
MAX_OVER_CHANCE = 0.10


def learned(allowed: float, labels: Tensor) -> Check:
    return _at_least("learned", allowed, least_useful_accuracy(labels), "well above chance")


def cost(allowed: float, baseline: float) -> Check:
    return _at_least("cost", allowed, baseline - MAX_COST, f"within {100 * MAX_COST:.0f} points of the baseline")


def near_chance(name: str, subject: str, measured: float, labels: Tensor) -> Check:
    return at_most(name, subject, measured, chance(labels) + MAX_OVER_CHANCE, "near chance")


def at_most(name: str, subject: str, measured: float, most: float, meaning: str) -> Check:
    detail = f"{subject} is {measured:.1%}; it must be at most {most:.1%}, {meaning}"
    return Check(name=name, passed=measured <= most, detail=detail)


def _at_least(name: str, allowed: float, least: float, meaning: str) -> Check:
    detail = f"allowed accuracy is {allowed:.1%}; it must be at least {least:.1%}, {meaning}"
    return Check(name=name, passed=allowed >= least, detail=detail)
