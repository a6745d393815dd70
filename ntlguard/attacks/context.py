"""Divide a protected model's data: to the thief, to the choice of the thief's settings, and to the result."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from ntlguard.attacks.access import Claimed
from ntlguard.attacks.base import Apply, AttackerData, Thief
from ntlguard.attacks.suite import Suite
from ntlguard.core.kinds import ProtectionKind
from ntlguard.data.dataset import Dataset, round_robin
from ntlguard.data.pixels import Labelled, prepare
from ntlguard.evidence.patches.queries import PROBES
from ntlguard.models.classifier import Classifier
from ntlguard.models.runtime import Runtime
from ntlguard.training.protections import protection_for
from ntlguard.vault.keys.key import Key
from ntlguard.vault.keys.patterns import add_patch, marks, stamp_patch

LEAST_TRAINING_IMAGES = 2 * PROBES


@dataclass(frozen=True, kw_only=True)
class EvalSplits:
    """One domain's images that the thief never trains on."""

    validation: Labelled
    """From the training split. These pick each attack's setting."""
    test: Labelled


@dataclass(frozen=True, kw_only=True)
class AuditContext:
    thief: Thief
    key: Key | None
    allowed: EvalSplits
    """Where the model is meant to work."""
    other: EvalSplits | None
    """Where it is meant to fail; for a mark, another domain that the thief may move it to."""
    claimed: Claimed


def audit_context(
    model: Classifier,
    key: Key | None,
    source: Dataset,
    target: Dataset | None,
    fresh: Callable[[], Classifier],
    suite: Suite,
    runtime: Runtime,
    claimed: Claimed | None = None,
) -> AuditContext:
    """Both data sets are numbered by the model's classes."""
    model, size = copy.deepcopy(model), model.spec.preprocessing.size
    own, allowed = _partition("source", source, size, suite)
    theirs, other = _partition("target", target, size, suite) if target else (None, None)
    protection, working = kind_to_audit(key, targeted=target is not None), own.unlabelled
    claimed = claimed or Claimed()
    if protection is ProtectionKind.MARK and claimed.reference and claimed.reference.stamp is not None:
        _build_in(claimed.reference.stamp.to(runtime.device), model)  # Whoever serves a locked model has its stamp.
    elif key and protection is ProtectionKind.LOCK:
        stamp = _adding(stamp_patch(key))
        other, allowed, working = allowed, _splits_under(allowed, stamp), stamp(working)
    elif key and protection is ProtectionKind.LICENCE:
        _build_in(stamp_patch(key).to(runtime.device), model)
    elif key and protection is ProtectionKind.GRID:
        grid = _adding(marks(key)[0])
        other = _splits_under(allowed, grid)
        theirs = AttackerData(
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
        pattern_version=key.pattern_version if key and claimed.is_trained else 1,
    )
    return AuditContext(thief=thief, key=key, allowed=allowed, other=other, claimed=claimed)


def _build_in(stamp: Tensor, model: Classifier) -> None:
    """A licensee stamps whatever goes in. Not rounding lets gradients through."""
    model.normalise = nn.Sequential(Apply(lambda images: (images + stamp).clamp(0, 255)), model.normalise)


def kind_to_audit(key: Key | None, *, targeted: bool) -> ProtectionKind:
    if key is None:
        return ProtectionKind.RESTRICTION
    kind = protection_for(key.purpose, key.pattern).kind
    return ProtectionKind.LICENCE if kind is ProtectionKind.LOCK and targeted else kind


def _partition(name: str, data: Dataset, size: int, suite: Suite) -> tuple[AttackerData, EvalSplits]:
    generator = np.random.default_rng(suite.seed)
    train = data.train.take(generator.permutation(len(data.train)))
    kept_back = round_robin(train.labels, max(PROBES, min(suite.validation_images, len(train) // 5)))
    rest = train.take(np.setdiff1d(np.arange(len(train)), kept_back))
    share = min(suite.most_labels, math.ceil(suite.labelled_share * len(train)))
    held = AttackerData(
        name=name,
        unlabelled=prepare(rest.take(slice(suite.unlabelled_images)), size).images,
        few=prepare(rest.round_robin(suite.few_labels), size),
        share=prepare(rest.round_robin(share), size),
    )
    test = prepare(data.test.round_robin(suite.test_images), size)
    return held, EvalSplits(validation=prepare(train.take(kept_back), size), test=test)


def _adding(patch: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda images: torch.cat([add_patch(batch, patch).byte() for batch in images.split(64)])


def _under(data: Labelled, change: Callable[[Tensor], Tensor]) -> Labelled:
    return replace(data, images=change(data.images))


def _splits_under(splits: EvalSplits, change: Callable[[Tensor], Tensor]) -> EvalSplits:
    return EvalSplits(validation=_under(splits.validation, change), test=_under(splits.test, change))
