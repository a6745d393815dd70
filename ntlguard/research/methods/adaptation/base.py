"""What the adaptation methods share: learn the sources, go on with the target in view, and perhaps make a soup."""

import copy
from abc import abstractmethod
from collections.abc import Iterator

from torch import nn

from ntlguard.core.config.settings import AdapterSettings, Schedule
from ntlguard.models.classifier import Classifier
from ntlguard.training.methods.base import Method
from ntlguard.training.methods.risks import Risk
from ntlguard.training.methods.supervised import supervised_phase
from ntlguard.training.phases import Phase, Update, trainable


class Adapter(Method):
    """The allowed stream holds the sources, and the blocked stream the target."""

    settings: AdapterSettings
    protects = False
    aligns = True
    """False for a method that has no use for unlabelled images."""
    self_trains = False
    """Whether `adaptation.consistency` applies."""
    directed = False
    """Whether it draws the domains towards one of them."""
    fewest_labelled = 1
    """How many domains must have labels."""

    def __init__(
        self, student: Classifier, settings: AdapterSettings, *, trained: bool = False, domains: int = 2
    ) -> None:
        super().__init__(student, settings, trained=trained)
        self.trained = trained
        self.before = copy.deepcopy(student)
        self.risk = self.new_risk(domains)
        if settings.adaptation.soup > 1:
            self.stock, self.soup = copy.deepcopy(student), copy.deepcopy(student)

    def new_risk(self, domains: int) -> Risk:
        return Risk(self.student, self.settings.losses.label_smoothing)

    def networks(self) -> nn.ModuleDict:
        """A risk without a state of its own would only hold the student a second time."""
        found = super().networks()
        if not list(self.risk.buffers(recurse=False)):
            del found["risk"]
        return found

    @abstractmethod
    def updates(self, parameters: list[nn.Parameter]) -> list[Update]:
        """`parameters` are those of the student that may move."""

    def phases(self) -> Iterator[Phase]:
        settings = self.settings
        if not self.trained:
            yield supervised_phase(self.student, settings)
            self.before.load_state_dict(self.student.state_dict())
        yield self._phase("align", settings.align)
        if settings.adaptation.soup > 1:
            yield from self._ingredients(settings.adaptation.soup, settings.ingredient)

    def _ingredients(self, count: int, schedule: Schedule) -> Iterator[Phase]:
        """A uniform soup. Each model has its own batches, and a rate from half to double."""
        self.stock.load_state_dict(self.student.state_dict())
        for number in range(count):
            self.student.load_state_dict(self.stock.state_dict())
            rate = schedule.lr * 4 ** (number / (count - 1) - 0.5)
            yield self._phase(f"ingredient {number + 1}", schedule.model_copy(update={"lr": rate}))
            for mean, one in zip(self.soup.state_dict().values(), self.student.state_dict().values(), strict=True):
                if mean.is_floating_point():
                    mean.lerp_(one.to(mean.device), 1 / (number + 1))
        self.student.load_state_dict(self.soup.state_dict())

    def _phase(self, name: str, schedule: Schedule) -> Phase:
        updates = self.updates(trainable(self.student, self.student, schedule))
        return Phase(name=name, schedule=schedule, updates=updates)

    @property
    def baseline(self) -> nn.Module:
        return self.before


class Erm(Adapter):
    """Empirical risk minimisation: every labelled image, pooled."""

    aligns = False

    def updates(self, parameters: list[nn.Parameter]) -> list[Update]:
        return [Update(self.risk, parameters)]
