"""Adaptation: work on the sources and on a target, whose labels may be unknown."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.config.presets import DataKind, Preset, Presets, for_any_data, merged
from ntlguard.core.config.settings import Pool, Schedule
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.progress import note
from ntlguard.core.results.training import AdaptAccuracy, AdaptResult, Divergence, Spread
from ntlguard.data.augment.geometry import random_mirror
from ntlguard.data.augment.handling import on_share
from ntlguard.data.augment.pool import StylePool
from ntlguard.data.dataset import UNLABELLED, Dataset
from ntlguard.data.pixels import prepare
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import Predictor, predictor
from ntlguard.models.metrics import Predictions
from ntlguard.models.runtime import Runtime
from ntlguard.research.domain_gap import class_spread, proxy_divergence, standalone_accuracy
from ntlguard.research.methods.adaptation import ADAPTERS
from ntlguard.training.methods.base import Method
from ntlguard.training.phases import ANCHOR, Batch
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.samplers import BatchSampler, Stateful
from ntlguard.training.protections.streams import RunInputs
from ntlguard.training.protections.trained import Judgement, TrainedRun

_GUARDED: Preset = {"method": "nci", "adaptation": {"least_spread": 0.6}}
_ANY: Preset = merged(
    _GUARDED, {"supervised": {"steps": 200}, "align": {"blocked_batch": 24}, "adaptation": {"consistency": 1}}
)
_PRETRAINED: Preset = {
    "supervised": {"steps": 130, "allowed_batch": 48, "lr": 0.003},
    "align": {"steps": 220, "allowed_batch": 24, "blocked_batch": 20, "lr": 0.002, "frozen_share": 0.25},
    "adaptation": {"adversary": 0.1, "confusion": 0.25, "guide": 1.5, "restyle": 0.35},
    "ingredient": {"steps": 60, "lr": 0.0005, "frozen_share": 0.25},
}
# A distorted view gets one of the first. The second is for half of those views, and for `adaptation.restyle`.
_WARPS = Pool(
    operations=["rotate", "shear_x", "shear_y", "zoom_in", "zoom_out", "translate_x", "translate_y", "cutout"],
    stacked=0.3,
)
_STYLES = Pool(
    operations=[
        "ink", "ink", "ink", "greyscale", "tint", "invert", "backdrop", "solarize", "posterize", "color", "contrast",
        "rotate", "shear_x", "zoom_in",
    ],
    stacked=0.3,
)  # fmt: skip
_SPREAD_IMAGES = 500


class Adaptation(Protection):
    """The allowed stream is shared equally among the sources. The target takes the blocked stream's place."""

    name = task = "adapt"
    kind = ProtectionKind.NONE
    presets = Presets(
        fast=for_any_data(_ANY) | {DataKind.PRETRAINED: merged(_ANY, _PRETRAINED)},
        paper=for_any_data(_GUARDED),
    )
    result_type = AdaptResult
    methods = ADAPTERS
    takes_target = True

    def __init__(self, inputs: RunInputs, runtime: Runtime) -> None:
        self.standalone = _standalone(inputs, runtime) if inputs.anchor is None else {}
        self.anchor = int(np.argmax(list(self.standalone.values()))) if inputs.anchor is None else inputs.anchor
        super().__init__(inputs, runtime)
        others = (BatchSampler(domain.train, self.settings, runtime.device) for domain in inputs.domains[1:])
        self.samplers = [self.source, *others]
        self.use_target = inputs.target_labels or ADAPTERS[self.settings.method].aligns
        self.spread: Spread | None = None
        self.collapsed = False

    @classmethod
    def new_method(cls, inputs: RunInputs, student: Classifier, **options: Any) -> Method:
        return super().new_method(inputs, student, domains=len(inputs.domains), **options)

    @property
    def images(self) -> int:
        return sum(map(len, self.samplers[:-1]))

    def trained_labels(self) -> Tensor:
        return torch.cat(
            [sampler.labels.cpu() for sampler in self.samplers[: None if self.inputs.target_labels else -1]]
        )

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        sources = len(self.samplers) - 1
        # The odd images go to a different source each time.
        counts = [(schedule.allowed_batch + turn) // sources for turn in torch.randperm(sources).tolist()]
        counts.append(schedule.blocked_batch if self.use_target else 0)
        images, labels = zip(
            *(sampler.take(count) for sampler, count in zip(self.samplers, counts, strict=True)), strict=True
        )
        numbers = ((index - self.anchor + ANCHOR) % len(labels) for index in range(len(labels)))
        domains = torch.cat([torch.full_like(part, number) for part, number in zip(labels, numbers, strict=True)])
        return Batch(torch.cat(images[:-1]), torch.cat(labels[:-1]), images[-1], labels[-1], domains)

    def draw(self, schedule: Schedule, step: int, steps: int) -> Batch:
        batch, settings = super().draw(schedule, step, steps), self.settings
        batch = replace(batch, allowed=on_share(batch.allowed, settings.adaptation.restyle, StylePool(_STYLES)))
        self_trains = settings.adaptation.consistency and ADAPTERS[settings.method].self_trains
        if self.inputs.target_labels or not (self_trains and len(batch.blocked)):
            return batch
        views = random_mirror(batch.blocked) if settings.augment.mirror else batch.blocked
        return replace(batch, context=on_share(StylePool(_WARPS)(views), 0.5, StylePool(_STYLES)))

    def settle(self, method: Method, device: torch.device) -> list[str]:
        """Go back to the model from before, if adapting has crowded the target's images into few classes."""
        images = prepare(self.inputs.domains[-1].train.sample(_SPREAD_IMAGES), self.settings.size).images
        before, after = (
            class_spread(predictor(model, self.settings.size, device)(images))
            for model in (method.baseline, method.student)
        )
        self.spread = Spread(before=before, after=after)
        is_guessing = self.use_target and not self.inputs.target_labels
        self.collapsed = is_guessing and after < self.settings.adaptation.least_spread * before
        if not self.collapsed:
            return []
        method.student.load_state_dict(method.baseline.state_dict())
        return [
            f"Adapting collapsed: the answers on the target shrank from the equivalent of {before:.1f} equally common "
            f"classes to {after:.1f}. So the model from before was kept. Lower adaptation.adversary in a --config "
            "file or, if the target truly has so few classes, set adaptation.least_spread to 0."
        ]

    def _samplers(self) -> dict[str, Stateful]:
        return {f"domain{number}": sampler for number, sampler in enumerate(self.samplers)}

    def state(self) -> dict[str, Tensor]:
        return {**super().state(), "anchor": torch.tensor(self.anchor)}

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self.anchor = int(state["anchor"])

    def judge(self, run: TrainedRun) -> Judgement:
        settings, predictors, (*sources, target) = self.settings, run.predictors, self.inputs.domains

        def score(model: Predictor, domain: Dataset) -> float:
            labelled = domain.test.take(np.flatnonzero(domain.test.labels != UNLABELLED))
            return Predictions.of(model, prepare(labelled, settings.size)).accuracy

        scored = (target.test.labels != UNLABELLED).any()
        assert isinstance(run.baseline, Classifier)
        images = settings.adaptation.probe_images
        before, after = (
            proxy_divergence(network, sources, target, run.device, images) for network in (run.baseline, run.model)
        )
        result = AdaptResult(
            **self.facts(run),
            target=target.name,
            target_labels=self.inputs.target_labels,
            direction=self.inputs.domains[self.anchor].name if ADAPTERS[settings.method].directed else None,
            standalone=self.standalone,
            soup=settings.adaptation.soup,
            accuracy=AdaptAccuracy(
                target=score(predictors.model, target) if scored else None,
                before=score(predictors.baseline, target) if scored else None,
                sources={source.name: score(predictors.model, source) for source in sources},
            ),
            divergence=Divergence(before=before, after=after),
            spread=self.spread,
            collapsed=self.collapsed,
            seconds=run.seconds,
        )
        return Judgement(result)


def _standalone(inputs: RunInputs, runtime: Runtime) -> dict[str, float]:
    start, found = inputs.new_student(), {}
    for domain in inputs.domains:
        found[domain.name] = standalone_accuracy(start, domain, inputs.settings, runtime)
        note(f"Alone, {domain.name} gives {found[domain.name]:.1%} on validation images.")
    return found
