"""Deal a protected model's data out: to the thief, to the choice of the thief's settings, and to the result."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from ntlguard.attacks.base import Apply, Holdings, Thief
from ntlguard.attacks.suite import Suite
from ntlguard.augment.pixels import Labelled, prepare
from ntlguard.data.dataset import Dataset, round_robin
from ntlguard.keys.key import Key
from ntlguard.keys.patterns import add_patch, marks, stamp_patch
from ntlguard.models.classifier import Classifier
from ntlguard.ownership.statistics import PROBES
from ntlguard.runtime import Runtime

LEAST_TRAINING_IMAGES = 2 * PROBES


@dataclass(frozen=True, kw_only=True)
class Exam:
    """One domain's images that the thief never trains on."""

    validation: Labelled
    """From the training split. These pick each attack's setting."""
    test: Labelled


@dataclass(frozen=True, kw_only=True)
class Scene:
    thief: Thief
    key: Key | None
    allowed: Exam
    """Where the model is meant to work."""
    other: Exam | None
    """Where it is meant to fail; for a mark, another domain that the thief may move it to."""


def set_scene(
    model: Classifier,
    key: Key | None,
    source: Dataset,
    target: Dataset | None,
    fresh: Callable[[], Classifier],
    suite: Suite,
    runtime: Runtime,
) -> Scene:
    """Both data sets are numbered by the model's classes."""
    model, size = copy.deepcopy(model), model.spec.preprocessing.size
    own, allowed = _deal("source", source, size, suite)
    theirs, other = _deal("target", target, size, suite) if target else (None, None)
    protection, working = protection_of(key, targeted=target is not None), own.unlabelled
    if key and protection == "lock":
        stamp = _adding(stamp_patch(key))
        other, allowed, working = allowed, _exam_under(allowed, stamp), stamp(working)
    elif key and protection == "licence":
        # A licensee stamps whatever goes in. Not rounding lets gradients through.
        patch = stamp_patch(key).to(runtime.device)
        model.normalise = nn.Sequential(Apply(lambda images: (images + patch).clamp(0, 255)), model.normalise)
    elif key and protection == "grid":
        grid = _adding(marks(key)[0])
        other = _exam_under(allowed, grid)
        theirs = Holdings(
            name="target", unlabelled=grid(own.unlabelled), few=_under(own.few, grid), share=_under(own.share, grid)
        )
    runtime.place(model).eval()
    thief = Thief(
        model=model,
        protection=protection,
        source=own,
        target=theirs,
        working=working,
        fresh=fresh,
        suite=suite,
        runtime=runtime,
    )
    return Scene(thief=thief, key=key, allowed=allowed, other=other)


def protection_of(key: Key | None, *, targeted: bool) -> str:
    if key is None:
        return "restriction"
    if key.purpose == "authorization":
        return "licence" if targeted else "lock"
    return "mark" if key.pattern == "keyed" else "grid"


def _deal(name: str, data: Dataset, size: int, suite: Suite) -> tuple[Holdings, Exam]:
    generator = np.random.default_rng(suite.seed)
    train = data.train.take(generator.permutation(len(data.train)))
    kept_back = round_robin(train.labels, max(PROBES, min(suite.validation_images, len(train) // 5)))
    rest = train.take(np.setdiff1d(np.arange(len(train)), kept_back))
    share = min(suite.most_labels, math.ceil(suite.labelled_share * len(train)))
    holdings = Holdings(
        name=name,
        unlabelled=prepare(rest.take(slice(suite.unlabelled_images)), size).images,
        few=prepare(rest.round_robin(suite.few_labels), size),
        share=prepare(rest.round_robin(share), size),
    )
    test = prepare(data.test.round_robin(suite.test_images), size)
    return holdings, Exam(validation=prepare(train.take(kept_back), size), test=test)


def _adding(patch: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda images: torch.cat([add_patch(batch, patch).byte() for batch in images.split(64)])


def _under(data: Labelled, change: Callable[[Tensor], Tensor]) -> Labelled:
    return replace(data, images=change(data.images))


def _exam_under(exam: Exam, change: Callable[[Tensor], Tensor]) -> Exam:
    return Exam(validation=_under(exam.validation, change), test=_under(exam.test, change))
