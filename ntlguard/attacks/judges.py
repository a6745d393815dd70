"""Pick an attack's best setting on validation images, and measure that one on held-out images."""

import math
from abc import ABC, abstractmethod
from functools import partial

import numpy as np
import torch
from torch import nn

from ntlguard.attacks.base import Attack, Lessons, at_rates
from ntlguard.attacks.fitting import learn
from ntlguard.attacks.scene import Exam, Scene
from ntlguard.attacks.suite import MAX_COST, MOST_RECOVERED
from ntlguard.augment.pixels import Labelled
from ntlguard.core.errors import DivergedError
from ntlguard.core.results import Attempt, Finding
from ntlguard.keys.patterns import MARKS, PATCHES
from ntlguard.models.evaluation import Predictor, accuracy, batch_size, chance, least_useful_accuracy, predictor
from ntlguard.ownership.probing import Queries
from ntlguard.ownership.statistics import PROBES, Evidence, decide, weigh
from ntlguard.runtime import seeded

# A trial asks about every ninth control, and counts each nine times.
_TRIAL_STRIDE = 9
Rank = tuple[float, ...]


class Judge(ABC):
    evidence: Evidence | None = None
    """Behind the last verdict that `measure` gave."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.thief = scene.thief
        self.size = scene.thief.model.spec.preprocessing.size
        self.clean = self._accuracy(self.thief.model, scene.allowed.test)

    def best(self, attack: Attack) -> tuple[str, nn.Module, list[Attempt]] | None:
        """None if every attempt diverged."""
        top: tuple[Rank, str, nn.Module] | None = None
        attempts = []
        for setting, make in attack.attempts.items():
            # Seeded afresh, so that a row is the same whichever other attacks run.
            with seeded(self.thief.suite.seed, self.thief.runtime.device):
                try:
                    model = make()
                except DivergedError:
                    continue
                attempt, rank = self.trial(attack, setting, model)
            attempts.append(attempt)
            if top is None or rank > top[0]:
                top = rank, setting, model
        return (top[1], top[2], attempts) if top else None

    @abstractmethod
    def trial(self, attack: Attack, setting: str, model: nn.Module) -> tuple[Attempt, Rank]:
        """On validation images. The thief prefers a higher rank."""

    @abstractmethod
    def measure(self, model: nn.Module, lessons: Lessons | None = None) -> Finding:
        """On held-out images."""

    def _answers(self, model: nn.Module) -> Predictor:
        return predictor(model, self.size, self.thief.runtime.device)

    def _accuracy(self, model: nn.Module, data: Labelled) -> float:
        return accuracy(self._answers(model)(data.images), data.labels)


class MarkJudge(Judge):
    """The thief wants any verdict but `owned`, and then the most accuracy."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._validated = self._accuracy(self.thief.model, scene.allowed.validation)

    def trial(self, attack: Attack, setting: str, model: nn.Module) -> tuple[Attempt, Rank]:
        found = self._accuracy(model, self._exam(attack.lessons).validation)
        evidence = self._evidence(model, self.scene.allowed.validation, _TRIAL_STRIDE)
        verdict = decide(evidence, does_the_task=True)[0]
        # A narrow loss may not repeat on other probes, so a clear one that keeps the model's use goes first.
        clear = verdict == "no-evidence" and found >= self._validated - MAX_COST
        rank = (1 + clear, found) if verdict != "owned" else (0, math.log(evidence.p_value), -evidence.effect)
        return Attempt(setting=setting, accuracy=found, verdict=verdict), rank

    def measure(self, model: nn.Module, lessons: Lessons | None = None) -> Finding:
        own, used = self.scene.allowed.test, self._exam(lessons).test
        clean = self._accuracy(model, own)
        self.evidence = evidence = self._evidence(model, own)
        verdict = decide(evidence, does_the_task=clean >= least_useful_accuracy(own.labels))[0]
        before = self.clean
        if used is not own:  # A thief who moves the model to another domain cares for that one alone.
            clean, before = self._accuracy(model, used), self._accuracy(self.thief.model, used)
        ruined = round(before - clean, 9) > MAX_COST or clean < least_useful_accuracy(used.labels)
        return Finding(
            outcome="held" if verdict == "owned" else "ruined" if ruined else "broken",
            clean_accuracy=clean,
            clean_cost=before - clean,
            verdict=verdict,
            p_value=evidence.p_value,
            effect=evidence.effect,
        )

    def _exam(self, lessons: Lessons | None) -> Exam:
        return self.scene.other if self.scene.other and lessons and lessons.domain == "target" else self.scene.allowed

    def _evidence(self, model: nn.Module, data: Labelled, stride: int = 1) -> Evidence:
        """In a fixed order, so that an audit repeats. A model in hand does not drift."""
        assert self.scene.key is not None
        queries, answer = Queries(self.scene.key, data.images[:PROBES]), self._answers(model)
        patches = torch.tensor([PATCHES, *range(MARKS), *range(MARKS, PATCHES, stride)])
        numbers = (patches[:, None] * PROBES + torch.arange(PROBES)).flatten()
        answers = torch.cat([answer(queries.images(batch)) for batch in numbers.split(batch_size(self.size))])
        clean, marked, controls = np.split(answers.view(-1, PROBES).numpy(), [1, 1 + MARKS])
        return weigh(clean[0], np.concatenate([marked, controls.repeat(stride, 0)]), MARKS)


class BarrierJudge(Judge):
    """The thief wants accuracy where the model should fail, and does not care what becomes of the rest."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        assert scene.other is not None
        self.blocked = scene.other
        self.chance = chance(self.blocked.test.labels)
        self.limit = round(self.chance + MOST_RECOVERED * (1 - self.chance), 9)
        self._alone: dict[tuple[str, int, int], float | None] = {}

    def trial(self, attack: Attack, setting: str, model: nn.Module) -> tuple[Attempt, Rank]:
        found = self._accuracy(model, self.blocked.validation)
        return Attempt(setting=setting, accuracy=found), (found,)

    def measure(self, model: nn.Module, lessons: Lessons | None = None) -> Finding:
        clean, recovered = (self._accuracy(model, exam.test) for exam in (self.scene.allowed, self.blocked))
        return Finding(
            outcome="broken" if recovered > self.limit else "held",
            clean_accuracy=clean,
            clean_cost=self.clean - clean,
            recovered=recovered,
            without_model=self._without_model(lessons) if lessons else self.chance,
        )

    def _without_model(self, lessons: Lessons) -> float | None:
        """What the same labels and steps make of a fresh network."""
        same = lessons.domain, len(lessons.images), lessons.steps
        if same not in self._alone:
            attempts = at_rates(self.thief.suite.rates, partial(self._own_model, lessons))
            best = self.best(Attack(name="", title="", attempts=attempts))
            self._alone[same] = self._accuracy(best[1], self.blocked.test) if best else None
        return self._alone[same]

    def _own_model(self, lessons: Lessons, rate: float) -> nn.Module:
        return learn(self.thief, self.thief.fresh(), lessons, rate)


def judge_for(scene: Scene) -> Judge:
    return MarkJudge(scene) if scene.thief.protection == "mark" else BarrierJudge(scene)
