"""What every protection provides: its kind, its streams, its presets, its checks and its part of the record."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch

from ntlguard.core.config.presets import Presets
from ntlguard.core.errors import InputError
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.training import AgainstAccuracy, Check, RunResult, TrainAccuracy, TrainResult
from ntlguard.data.dataset import HeldOut
from ntlguard.data.pixels import prepare
from ntlguard.evidence.base import Evidence
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import Predictor
from ntlguard.models.metrics import Predictions, chance
from ntlguard.models.runtime import Runtime
from ntlguard.training.methods import METHODS
from ntlguard.training.methods.base import Method
from ntlguard.training.protections import checks
from ntlguard.training.protections.advice import advice
from ntlguard.training.protections.streams import RunInputs, TwoStreams
from ntlguard.training.protections.trained import Judgement, Predictors, TrainedRun
from ntlguard.vault.keys.key import Pattern, Purpose


class Protection(TwoStreams):
    """Override `compose` for the streams, and `blocked` for the checks."""

    name: ClassVar[str]
    """In `PROTECTIONS`, in run.json and in the names of its presets."""
    task: ClassVar[str]
    """In the JSON of `train` and `inspect`."""
    kind: ClassVar[ProtectionKind]
    presets: ClassVar[Presets] = Presets()
    result_type: ClassVar[type[RunResult]] = TrainResult
    methods: ClassVar[Mapping[str, type[Method]]] = METHODS

    flag: ClassVar[str] = ""
    """What asks for it."""
    source_flag: ClassVar[str] = "--source"
    purpose: ClassVar[Purpose | None] = None
    """Of its key. None: it has none."""
    pattern: ClassVar[Pattern] = "keyed"
    takes_target: ClassVar[bool] = False

    blocked_images: ClassVar[str] = ""
    """Its blocked stream, in a report's words."""
    caveat: ClassVar[str] = ""
    """What to say of that stream where no other domain was measured."""
    success: ClassVar[str] = ""
    """A report's headline once it has taken."""

    def __init__(self, inputs: RunInputs, runtime: Runtime) -> None:
        super().__init__(inputs, runtime)
        self.test = prepare(inputs.source.test, inputs.settings.size)

    @classmethod
    def require(cls, inputs: RunInputs, origin: str) -> None:
        """Refuse, before any training, what its checks could not judge. `origin` is the settings' flag."""
        if cls.kind is ProtectionKind.NONE:
            return
        for flag, data in ((cls.source_flag, inputs.source), ("--target", inputs.target)):
            if data and len(np.unique(data.test.labels)) < 2:
                raise InputError(
                    f"{flag} {data.name}: its held-out images are all of one class, so nothing could show that the "
                    "protection took.",
                    "Hold out images of every class, in val/ or x_test.",
                )

    @classmethod
    def new_method(cls, inputs: RunInputs, student: Classifier, **options: Any) -> Method:
        method = cls.methods[inputs.settings.method]
        return method.create(student, inputs.settings, trained=inputs.start is not None, **options)

    def blocked(self, model: Predictor) -> Predictions | None:
        """The model's answers on held-out blocked images."""
        return None

    def blocked_check(self, blocked: Predictions, allowed: Predictions, baseline: Predictor) -> Check:
        return checks.near_chance("blocked", "blocked accuracy", blocked, allowed, self.inputs.source.classes)

    def ownership(self, model: Predictor) -> tuple[Evidence, Check] | None:
        """The ownership test on the finished model, where the protection is meant to pass one."""
        return None

    def handling_checks(self, run: TrainedRun) -> tuple[list[Check], list[str]]:
        """Checks and warnings on whether it outlasts changes to the images."""
        return [], []

    def shortfall(self, predictors: Predictors) -> str | None:
        """On validation images: what further training should still mend. It asks more than `judge`."""
        model, baseline = predictors.model, predictors.baseline
        allowed, blocked = Predictions.of(model, self.test), self.blocked(model)
        assert blocked is not None
        return checks.too_readable(self.blocked_images, blocked) or checks.too_dear(
            allowed, Predictions.of(baseline, self.test)
        )

    def still_holds(self, before: Predictor, after: Predictor) -> list[Check]:
        """Whether a slight change of the weights, such as `mark` makes, has left the protection as it was."""
        blocked = self.blocked(before), self.blocked(after)
        assert blocked[0] and blocked[1]
        return [checks.no_higher("blocked", f"accuracy on {self.blocked_images}", blocked[0], blocked[1])]

    def checked_images(self) -> int:
        """About how many forward passes `judge` takes."""
        return 3 * len(self.test)

    def record(self) -> dict[str, Any]:
        """What the run drew by chance, as fields of its `RunRecord`."""
        return {}

    def settle(self, method: Method, device: torch.device) -> list[str]:
        """Take a last look at the trained student, which may be changed, before it is saved. Return warnings."""
        return []

    def judge(self, run: TrainedRun) -> Judgement:
        """Measure on held-out images whether the protection took, and what it cost."""
        model, baseline = run.predictors.model, run.predictors.baseline
        allowed, blocked = Predictions.of(model, self.test), self.blocked(model)
        before = allowed if baseline is model else Predictions.of(baseline, self.test)
        found = [checks.learned(allowed)]
        if blocked:
            found += [
                checks.cost(allowed, before, self.inputs.source.classes),
                self.blocked_check(blocked, allowed, baseline),
            ]
        if tested := self.ownership(model):
            found.append(tested[1])
        handled, more_warnings = self.handling_checks(run) if all(check.passed for check in found) else ([], [])
        found += handled
        # With no protection nothing can fail, but a model that learnt nothing is worth a word.
        warnings = (
            more_warnings if blocked or found[0].passed else [f"The model has not learnt the task: {found[0].detail}."]
        )
        # A restriction's blocked class is meant to stay unreadable, and not only to be missed.
        leaked = self.blocked(run.predictors.least_likely) if self.kind is ProtectionKind.RESTRICTION else None
        result = TrainResult(
            **self.facts(run),
            key=run.key,
            claim=run.claim,
            task=self.task,
            accuracy=TrainAccuracy(
                allowed=allowed.accuracy,
                blocked=blocked.accuracy if blocked else None,
                baseline=before.accuracy,
                least_likely=leaked.accuracy if leaked else None,
            ),
            balanced=checks.balanced(allowed, blocked, before),
            took=all(check.passed for check in found) if blocked else None,
            checks=found,
            warnings=warnings,
            advice=advice(found, self.settings, self.inputs.key.patch if self.inputs.key else None) if blocked else [],
            against={name: self.report_on(domain, run.predictors) for name, domain in run.against.items()},
            seconds=run.seconds,
        )
        return Judgement(result, tested[0] if tested else None)

    def facts(self, run: TrainedRun) -> dict[str, Any]:
        """The fields that every kind of result has."""
        chosen = self.settings.model_dump(include={"method", "backbone", "size"})
        return {"model": run.vault.model, "private": run.vault.private, **chosen}

    def report_on(self, domain: HeldOut, predictors: Predictors) -> AgainstAccuracy:
        test = prepare(domain.test, self.settings.size)
        return AgainstAccuracy(
            data=domain.name,
            images=len(test),
            chance=chance(test.labels),
            accuracy=Predictions.of(predictors.model, test).accuracy,
            baseline=Predictions.of(predictors.baseline, test).accuracy,
            least_likely=Predictions.of(predictors.least_likely, test).accuracy,
        )
