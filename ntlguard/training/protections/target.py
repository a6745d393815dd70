"""Target-specified: work on the source, fail on one named domain."""

from functools import partial

from torch import Tensor

from ntlguard.core.config.presets import DataKind, Preset, Presets, for_any_data, merged
from ntlguard.core.config.settings import Schedule
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.training import Check
from ntlguard.data.augment import filters
from ntlguard.data.pixels import prepare
from ntlguard.models.evaluation import Predictor
from ntlguard.models.metrics import Predictions
from ntlguard.models.runtime import Runtime
from ntlguard.training.phases import Batch
from ntlguard.training.protections import checks
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.filters import Filter, behind
from ntlguard.training.protections.handling import MOST_LIFTED, ORDINARY, stays_blocked
from ntlguard.training.protections.samplers import BatchSampler
from ntlguard.training.protections.streams import RunInputs
from ntlguard.training.protections.trained import Predictors, TrainedRun

_GLYPHS: Preset = {
    "distil": {"steps": 900},
    "hardening": {"start": 300, "blur": 0.03, "noise": 0.25, "conceal": 0.3, "images": 16},
}
# Where two domains differ in sharpness, a model would go by that, and a resize would undo the restriction.
_ANY: Preset = {"distil": {"steps": 700}, "augment": {"resolution": 0.5, "jpeg": 0.2}}
_LARGE: Preset = {"stop": {"images": 100, "rounds": 3}}
_PRETRAINED: Preset = {"disentangle": {"most_epochs": 5}, "distil": {"most_epochs": 7}}
_CHANGES: dict[str, Filter] = {
    "halving": filters.halved,
    "blur": partial(filters.blurred, 0.5),
    "sharpening": partial(filters.sharpened, 2),
}


class Target(Protection):
    name = task = "target"
    kind = ProtectionKind.RESTRICTION
    presets = Presets(
        fast=for_any_data(_ANY) | {DataKind.GLYPHS: merged(_ANY, _GLYPHS)},
        large={DataKind.NATURAL: _LARGE, DataKind.PRETRAINED: merged(_LARGE, _PRETRAINED)},
    )
    flag = "--target"
    takes_target = True
    blocked_images = "target images"
    success = "The model works on its own domain, and fails on the blocked one."

    def __init__(self, inputs: RunInputs, runtime: Runtime) -> None:
        super().__init__(inputs, runtime)
        assert inputs.target is not None
        self.target = BatchSampler(inputs.target.train, self.settings, runtime.device)
        self.target_test = prepare(inputs.target.test, self.settings.size)

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        return Batch(*self.source.take(schedule.allowed_batch), *self.target.take(schedule.blocked_batch))

    def attacker_images(self, count: int) -> tuple[Tensor, Tensor]:
        return self.target.take(count)

    def blocked(self, model: Predictor) -> Predictions:
        return Predictions.of(model, self.target_test)

    def checked_images(self) -> int:
        return super().checked_images() + len(ORDINARY) * len(self.target_test)

    def handling_checks(self, run: TrainedRun) -> tuple[list[Check], list[str]]:
        blocked = {self.blocked_images: self.target_test}
        return [stays_blocked(run.predictors.model, blocked, self.inputs.source.classes)], []

    def shortfall(self, predictors: Predictors) -> str | None:
        lifted = (
            checks.too_readable(
                f"target images after {name}", self.blocked(behind(predictors.model, change)), MOST_LIFTED
            )
            for name, change in _CHANGES.items()
        )
        return super().shortfall(predictors) or next(filter(None, lifted), None)
