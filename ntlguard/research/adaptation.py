"""Adaptation: work on the sources and on a target, whose labels may be unknown."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.config.presets import DataKind, Preset, Presets, for_any_data, merged
from ntlguard.core.config.settings import Schedule
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.progress import note
from ntlguard.core.results.training import AdaptAccuracy, AdaptResult, Divergence
from ntlguard.data.dataset import UNLABELLED, Dataset
from ntlguard.data.pixels import prepare
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import Predictor
from ntlguard.models.metrics import Predictions
from ntlguard.models.runtime import Runtime
from ntlguard.research.domain_gap import proxy_divergence, standalone_accuracy
from ntlguard.research.methods.adaptation import ADAPTERS
from ntlguard.training.methods.base import Method
from ntlguard.training.phases import ANCHOR, Batch
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.samplers import BatchSampler, Stateful
from ntlguard.training.protections.streams import RunInputs
from ntlguard.training.protections.trained import Judgement, TrainedRun

_ANY: Preset = {"method": "nci", "supervised": {"steps": 200}}
_PRETRAINED: Preset = {
    "supervised": {"steps": 150, "lr": 0.002},
    "align": {"steps": 200, "lr": 0.001, "frozen_share": 0.25},
    "ingredient": {"steps": 60, "lr": 0.0005, "frozen_share": 0.25},
}


class Adaptation(Protection):
    """The allowed stream is shared equally among the sources. The target takes the blocked stream's place."""

    name = task = "adapt"
    kind = ProtectionKind.NONE
    presets = Presets(
        fast=for_any_data(_ANY) | {DataKind.PRETRAINED: merged(_ANY, _PRETRAINED)},
        paper=for_any_data({"method": "nci"}),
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
            seconds=run.seconds,
        )
        return Judgement(result)


def _standalone(inputs: RunInputs, runtime: Runtime) -> dict[str, float]:
    start, found = inputs.new_student(), {}
    for domain in inputs.domains:
        found[domain.name] = standalone_accuracy(start, domain, inputs.settings, runtime)
        note(f"Alone, {domain.name} gives {found[domain.name]:.1%} on validation images.")
    return found
