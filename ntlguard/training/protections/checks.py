"""The conditions for a protection to count as taken. docs/commands.md lists them.

They go by balanced accuracy, so that a common class cannot carry them, and by each class, so that none is left out.
"""

from collections.abc import Sequence
from statistics import NormalDist

from torch import Tensor

from ntlguard.core.results.training import BalancedAccuracy, Check
from ntlguard.models.metrics import Predictions

MAX_COST = 0.05
MAX_OVER_CHANCE = 0.10
# What `mark` may add to the accuracy where a model should fail.
MAX_RISE = 0.03
# How much of one class may be lost, or may stay readable, beyond what its few images can show by luck.
MAX_PER_CLASS = 0.25
# The chance that luck alone makes some class fail.
_FLUKE = 0.01
# Training goes on until validation is within these, which leave room for what held-out images then show.
AIMED_COST, AIMED_OVER_CHANCE = 0.01, 0.04
_AIMED_PER_CLASS, _AIMED_FLUKE = 0.15, 0.25


def balanced(allowed: Predictions, blocked: Predictions | None, baseline: Predictions) -> BalancedAccuracy:
    return BalancedAccuracy(
        allowed=allowed.balanced,
        blocked=blocked.balanced if blocked else None,
        baseline=baseline.balanced,
        chance=allowed.balanced_chance,
    )


def learned(allowed: Predictions) -> Check:
    return _at_least("learned", allowed, allowed.least_useful, "well above chance")


def cost(allowed: Predictions, baseline: Predictions, classes: Sequence[str]) -> Check:
    meaning = f"within {100 * MAX_COST:.0f} points of the baseline"
    check = _at_least("cost", allowed, round(baseline.balanced - MAX_COST, 12), meaning)
    gained = allowed.count(allowed.right & ~baseline.right) / allowed.count()
    lost = _surely(allowed, baseline.right & ~allowed.right) - gained
    if not check.passed or lost.max() <= MAX_PER_CLASS:
        return check
    name, (now, before) = (
        _worst(allowed, lost, classes),
        (_recall(scored)[lost.argmax()] for scored in (allowed, baseline)),
    )
    detail = f"accuracy on the class {name} fell from {before:.1%} to {now:.1%}; no class may lose that much"
    return Check(name="cost", passed=False, detail=detail)


def near_chance(name: str, subject: str, blocked: Predictions, allowed: Predictions, classes: Sequence[str]) -> Check:
    # Also under half of the model's own lead, so that a weak model with no protection cannot pass.
    margin = min(MAX_OVER_CHANCE, max(0.0, allowed.balanced - allowed.balanced_chance) / 2)
    return at_most(name, subject, blocked, blocked.balanced_chance + margin, "near chance", classes)


def at_most(
    name: str,
    subject: str,
    blocked: Predictions,
    most: float,
    meaning: str,
    classes: Sequence[str],
    most_per_class: Tensor | float = MAX_PER_CLASS,
) -> Check:
    """A model that gives every image one answer gets that class right, so a class counts by its `informedness`."""
    passed = blocked.balanced <= round(most, 12)
    excess = _surely(blocked, blocked.right) - blocked.false_alarms() - most_per_class
    if not passed or excess.max() <= 0:
        detail = f"{subject} is {blocked.balanced:.1%}, balanced by class; it must be at most {most:.1%}, {meaning}"
        return Check(name=name, passed=passed, detail=detail)
    detail = (
        f"{subject} is {_recall(blocked)[excess.argmax()]:.1%} on the class {_worst(blocked, excess, classes)}, which "
        f"is the answer to only {blocked.false_alarms()[excess.argmax()]:.1%} of the others; no class may stay readable"
    )
    return Check(name=name, passed=False, detail=detail)


def no_higher(name: str, subject: str, before: Predictions, after: Predictions) -> Check:
    most = round(max(before.balanced, before.balanced_chance) + MAX_RISE, 12)
    detail = f"{subject} is {after.balanced:.1%}, and was {before.balanced:.1%}; it must be at most {most:.1%}"
    return Check(name=name, passed=after.balanced <= most, detail=detail)


def too_dear(allowed: Predictions, baseline: Predictions) -> str | None:
    """Beyond half a standard error of the difference."""
    cost, doubt = baseline.accuracy - allowed.accuracy, float((allowed.right != baseline.right).sum()) ** 0.5 / 2
    return f"it costs {100 * cost:.1f} points" if cost > AIMED_COST + doubt / len(allowed.labels) else None


def too_readable(subject: str, blocked: Predictions, over_chance: float = AIMED_OVER_CHANCE) -> str | None:
    return (
        f"the accuracy is {blocked.balanced:.0%} for {subject}"
        if blocked.balanced > blocked.balanced_chance + over_chance
        else None
    )


def shows_a_class(subject: str, blocked: Predictions) -> str | None:
    """One class can be readable while the mean over all of them is near chance."""
    excess = float((_surely(blocked, blocked.right, _AIMED_FLUKE) - blocked.false_alarms()).max())
    return f"{subject} still gives one class away" if excess > _AIMED_PER_CLASS else None


def informedness(scored: Predictions) -> Tensor:
    """For each class, how much more often it is the answer to its own images than to the others (Youden's J)."""
    return _recall(scored) - scored.false_alarms()


def _at_least(name: str, allowed: Predictions, least: float, meaning: str) -> Check:
    detail = (
        f"allowed accuracy is {allowed.balanced:.1%}, balanced by class; it must be at least {least:.1%}, {meaning}"
    )
    return Check(name=name, passed=allowed.balanced >= least, detail=detail)


def _recall(scored: Predictions) -> Tensor:
    return scored.count(scored.right) / scored.count()


def _surely(scored: Predictions, chosen: Tensor, fluke: float = _FLUKE) -> Tensor:
    """For each class, Wilson's lower bound on the share of its images that is `chosen`."""
    hits, count = scored.count(chosen), scored.count()
    z = NormalDist().inv_cdf(1 - fluke / len(count))
    return (hits + z**2 / 2 - z * (hits * (count - hits) / count + z**2 / 4).sqrt()) / (count + z**2)


def _worst(scored: Predictions, by_class: Tensor, classes: Sequence[str]) -> str:
    return f"'{classes[int(scored.classes[by_class.argmax()])][:40]}'"
