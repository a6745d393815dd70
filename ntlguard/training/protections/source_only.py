"""Source-only (Algorithm 2): work on the source, fail on the same images in any other style."""

from functools import cached_property
from typing import Any

from torch import Tensor

from ntlguard.core.config.presets import DataKind, Preset, Presets, for_any_data, merged
from ntlguard.core.config.settings import BLIND_TO_SHARPNESS, Schedule
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.training import Check
from ntlguard.data.pixels import Labelled, prepare
from ntlguard.models.evaluation import Predictor
from ntlguard.models.metrics import Predictions
from ntlguard.models.runtime import Runtime
from ntlguard.training.phases import Batch
from ntlguard.training.protections import checks
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.handling import ORDINARY, stays_blocked
from ntlguard.training.protections.restyled import RestyledSampler, restyle_held_out
from ntlguard.training.protections.streams import RunInputs
from ntlguard.training.protections.trained import TrainedRun

MOST_KEPT = 0.75


_GAN: Preset = {"gan": {"share": 1}}
_ANY: Preset = {
    "losses": {"label": 1.5, "commit": 0.5},
    "augment": {"jpeg": 0.2, "resolution": 0.4},
    "pool": {"operations": list(BLIND_TO_SHARPNESS)},
    **merged(_GAN, {"gan": {"contrast": 16, "reconstruction": 200}}),
}
# Some restyled images are hard to tell from the source, so the border takes long to learn.
_FROM_SCRATCH: Preset = {"distil": {"steps": 2400, "lr": 0.005}}
_PRETRAINED: Preset = {"distil": {"steps": 900}, "losses": {"label": 3}}


class SourceOnly(Protection):
    name = task = "source-only"
    kind = ProtectionKind.RESTRICTION
    presets = Presets(
        fast=for_any_data(merged(_ANY, _FROM_SCRATCH)) | {DataKind.PRETRAINED: merged(_ANY, _PRETRAINED)},
        paper=for_any_data(_GAN),
    )
    flag = "--source-only"
    blocked_images = "the same images, restyled"
    caveat = "Restyled images are not real domains. Measure one with: ntlguard evaluate MODEL --data DATA"
    success = "The model works on its own domain, and does worse in other styles."

    def __init__(self, inputs: RunInputs, runtime: Runtime) -> None:
        super().__init__(inputs, runtime)
        self.restyled = RestyledSampler(self.source, self.settings)

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        return Batch(*self.source.take(schedule.allowed_batch), *self.restyled.take(schedule.blocked_batch))

    def attacker_images(self, count: int) -> tuple[Tensor, Tensor]:
        """A real domain has one style, so all get the same operation."""
        images, labels = self.source.take(count)
        return self.restyled.pool.alike(images), labels

    def record(self) -> dict[str, Any]:
        return {"pool": self.restyled.pool.members}

    @cached_property
    def blocked_test(self) -> Labelled:
        return restyle_held_out(self.restyled.pool, self.test)

    def blocked(self, model: Predictor) -> Predictions:
        return Predictions.of(model, self.blocked_test)

    def blocked_check(self, blocked: Predictions, allowed: Predictions, baseline: Predictor) -> Check:
        """Chance is too much to ask: a darker photograph is often just another photograph of the source."""
        floor, before = blocked.balanced_chance, self.blocked(baseline)
        most = floor + MOST_KEPT * (before.balanced - floor)
        per_class = (MOST_KEPT * checks.informedness(before)).clamp(min=checks.MAX_PER_CLASS)
        meaning = f"{MOST_KEPT:.0%} of the way from chance to the baseline's {before.balanced:.1%} on the same images"
        classes = self.inputs.source.classes
        return checks.at_most("blocked", "accuracy on restyled images", blocked, most, meaning, classes, per_class)

    def checked_images(self) -> int:
        return super().checked_images() + (1 + len(ORDINARY)) * len(self.test)

    def handling_checks(self, run: TrainedRun) -> tuple[list[Check], list[str]]:
        """Restyled images must stay as blocked as they are. A domain that `--against` names must be near chance."""
        model, classes = run.predictors.model, self.inputs.source.classes
        restyled = {"restyled images": self.blocked_test}
        found = [stays_blocked(model, restyled, classes, plain=self.blocked(model))]
        named = {name: prepare(domain.test, self.settings.size) for name, domain in run.against.items()}
        if judged := {name: images for name, images in named.items() if len(images.labels.unique()) > 1}:
            worst = stays_blocked(model, judged, classes, handlings={"no handling": None, **ORDINARY})
            found.append(worst.model_copy(update={"name": "against"}))
        return found, []
