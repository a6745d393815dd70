"""Pick an attack's best setting on validation images, and measure that one on held-out images."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

from torch import nn

from ntlguard.attacks.base import Attack, LabelBudget, at_rates
from ntlguard.attacks.context import AuditContext, EvalSplits
from ntlguard.attacks.fitting import learn
from ntlguard.attacks.suite import MAX_COST, MOST_RECOVERED
from ntlguard.core.errors import DivergedError
from ntlguard.core.kinds import Kind
from ntlguard.data.pixels import Labelled
from ntlguard.models.evaluation import Predictor, predictor
from ntlguard.models.metrics import Scored
from ntlguard.ownership.evidence.combine import decide
from ntlguard.ownership.evidence.patches import PatchEvidence, score_answers
from ntlguard.ownership.queries import PROBES, query_suspect
from ntlguard.results.audit import Attempt, Finding
from ntlguard.runtime import seeded

Rank = tuple[float, ...]


@dataclass(frozen=True)
class Measurement:
    finding: Finding
    evidence: PatchEvidence | None = None
    """Behind a mark's verdict."""


class Judge(ABC):
    def __init__(self, context: AuditContext) -> None:
        self.context = context
        self.thief = context.thief
        self.size = context.thief.model.spec.preprocessing.size
        self.clean = self._scored(self.thief.model, context.allowed.test).accuracy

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
    def measure(self, model: nn.Module, label_budget: LabelBudget | None = None) -> Measurement:
        """On held-out images."""

    def _answers(self, model: nn.Module) -> Predictor:
        return predictor(model, self.size, self.thief.runtime.device)

    def _scored(self, model: nn.Module, data: Labelled) -> Scored:
        return Scored.of(self._answers(model), data)


class MarkJudge(Judge):
    """The thief wants any verdict but `owned`, and then the most accuracy."""

    def __init__(self, context: AuditContext) -> None:
        super().__init__(context)
        self._validated = self._scored(self.thief.model, context.allowed.validation).accuracy

    def trial(self, attack: Attack, setting: str, model: nn.Module) -> tuple[Attempt, Rank]:
        found = self._scored(model, self._splits(attack.label_budget).validation).accuracy
        evidence = self._evidence(model, self.context.allowed.validation, trial=True)
        verdict = decide(evidence, does_the_task=True)[0]
        # A narrow loss may not repeat on other probes, so a clear one that keeps the model's use goes first.
        clear = verdict == "no-evidence" and found >= self._validated - MAX_COST
        rank = (1 + clear, found) if verdict != "owned" else (0, math.log(evidence.p_value), -evidence.effect)
        return Attempt(setting=setting, accuracy=found, verdict=verdict), rank

    def measure(self, model: nn.Module, label_budget: LabelBudget | None = None) -> Measurement:
        own, used = self.context.allowed.test, self._splits(label_budget).test
        clean, evidence = self._scored(model, own), self._evidence(model, own)
        verdict = decide(evidence, does_the_task=clean.does_the_task)[0]
        before = self.clean
        if used is not own:  # A thief who moves the model to another domain cares for that one alone.
            clean, before = self._scored(model, used), self._scored(self.thief.model, used).accuracy
        ruined = round(before - clean.accuracy, 9) > MAX_COST or not clean.does_the_task
        finding = Finding(
            outcome="held" if verdict == "owned" else "ruined" if ruined else "broken",
            clean_accuracy=clean.accuracy,
            clean_cost=before - clean.accuracy,
            verdict=verdict,
            p_value=evidence.p_value,
            effect=evidence.effect,
        )
        return Measurement(finding, evidence)

    def _splits(self, label_budget: LabelBudget | None) -> EvalSplits:
        return (
            self.context.other
            if self.context.other and label_budget and label_budget.domain == "target"
            else self.context.allowed
        )

    def _evidence(self, model: nn.Module, data: Labelled, *, trial: bool = False) -> PatchEvidence:
        """In a fixed order, so that an audit repeats. A model in hand does not drift."""
        key = self.context.key
        assert key is not None
        return score_answers(
            query_suspect(self._answers(model), key, data.images[:PROBES], trial=trial, shuffled=False)
        )


class BarrierJudge(Judge):
    """The thief wants accuracy where the model should fail, and does not care what becomes of the rest.

    That accuracy is balanced, or a common class would put the limit out of any thief's reach.
    """

    def __init__(self, context: AuditContext) -> None:
        super().__init__(context)
        assert context.other is not None
        self.blocked = context.other
        self.chance = 1 / len(self.blocked.test.labels.unique())
        self.limit = round(self.chance + MOST_RECOVERED * (1 - self.chance), 9)
        self._alone: dict[tuple[str, int, int], float | None] = {}

    def trial(self, attack: Attack, setting: str, model: nn.Module) -> tuple[Attempt, Rank]:
        found = self._scored(model, self.blocked.validation).balanced
        return Attempt(setting=setting, accuracy=found), (found,)

    def measure(self, model: nn.Module, label_budget: LabelBudget | None = None) -> Measurement:
        clean = self._scored(model, self.context.allowed.test).accuracy
        recovered = self._scored(model, self.blocked.test).balanced
        finding = Finding(
            outcome="broken" if recovered > self.limit else "held",
            clean_accuracy=clean,
            clean_cost=self.clean - clean,
            recovered=recovered,
            without_model=self._without_model(label_budget) if label_budget else self.chance,
        )
        return Measurement(finding)

    def _without_model(self, label_budget: LabelBudget) -> float | None:
        """What the same labels and steps make of a fresh network."""
        same = label_budget.domain, len(label_budget.images), label_budget.steps
        if same not in self._alone:
            attempts = at_rates(self.thief.suite.rates, partial(self._own_model, label_budget))
            best = self.best(Attack(name="", title="", attempts=attempts))
            self._alone[same] = self._scored(best[1], self.blocked.test).balanced if best else None
        return self._alone[same]

    def _own_model(self, label_budget: LabelBudget, rate: float) -> nn.Module:
        return learn(self.thief, self.thief.fresh(), label_budget, rate)


def judge_for(context: AuditContext) -> Judge:
    return MarkJudge(context) if context.thief.protection is Kind.MARK else BarrierJudge(context)
