"""Target-specified: work on the source, fail on one named domain."""

from torch import Tensor

from ntlguard.config.presets import DataKind, Preset, Presets, for_any_data
from ntlguard.config.settings import Schedule
from ntlguard.core.kinds import Kind
from ntlguard.data.pixels import prepare
from ntlguard.models.evaluation import Predictor
from ntlguard.models.metrics import Scored
from ntlguard.protections.base import Protection
from ntlguard.protections.samplers import BatchSampler
from ntlguard.protections.streams import RunInputs
from ntlguard.runtime import Runtime
from ntlguard.training.phases import Batch

_GLYPHS: Preset = {
    "distil": {"steps": 900},
    "hardening": {"start": 300, "blur": 0.03, "noise": 0.25, "conceal": 0.3, "images": 16},
}


class Target(Protection):
    name = task = "target"
    kind = Kind.RESTRICTION
    presets = Presets(fast=for_any_data({"distil": {"steps": 700}}) | {DataKind.GLYPHS: _GLYPHS})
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

    def blocked(self, model: Predictor) -> Scored:
        return Scored.of(model, self.target_test)
