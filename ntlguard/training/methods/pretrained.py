"""What the one-stage rivals share: a plainly trained model to start from, or to be compared with."""

import copy
from abc import abstractmethod
from collections.abc import Iterator

from torch import nn

from ntlguard.core.config.settings import Schedule, TwoPhaseSettings
from ntlguard.models.classifier import Classifier
from ntlguard.training.methods.base import Method
from ntlguard.training.methods.supervised import CrossEntropy
from ntlguard.training.phases import Phase, Update, trainable


class PretrainThenProtect(Method):
    """Plain training, whose result is the baseline, and then `objective`. The two take H-NTL's two schedules."""

    def __init__(self, student: Classifier, settings: TwoPhaseSettings, *, trained: bool = False) -> None:
        super().__init__(student, settings, trained=trained)
        self.plain = copy.deepcopy(student)
        self.trained = trained

    @abstractmethod
    def objective(self) -> nn.Module:
        """A module that holds the student, and turns a batch into named losses."""

    def before_protection(self) -> Iterator[Phase]:
        if not self.trained:
            plain, schedule = self.plain, self.settings.disentangle
            error = CrossEntropy(plain, self.settings.losses.label_smoothing)
            update = Update(error, trainable(plain, plain, schedule))
            yield Phase(name="pretrain", section="disentangle", schedule=schedule, updates=[update])

    def start_student(self) -> Schedule:
        """Returns the schedule for protecting it from there."""
        self.student.load_state_dict(self.plain.state_dict())
        return self.settings.distil

    def helpers(self) -> list[nn.Module]:
        """The modules inside `objective` that it only reads."""
        return []

    def phases(self) -> Iterator[Phase]:
        yield from self.before_protection()
        schedule = self.start_student()
        objective, frozen = self.objective(), self.helpers()
        held = {parameter for helper in frozen for parameter in helper.parameters()}
        update = Update(
            objective,
            [parameter for parameter in trainable(objective, self.student, schedule) if parameter not in held],
        )
        yield Phase(name="protect", section="distil", schedule=schedule, updates=[update], frozen=frozen, may_stop=True)

    @property
    def baseline(self) -> nn.Module:
        return self.plain
