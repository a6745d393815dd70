"""What every method provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self, get_type_hints

from torch import nn

from ntlguard.core.config.settings import Settings
from ntlguard.models.classifier import Classifier
from ntlguard.training.phases import Phase


class Method(ABC):
    """Trains `student` in place. A method holds no optimiser and does no I/O."""

    protects = True
    """False for a method that ignores the blocked stream."""
    has_front = False
    """Whether `front.share` applies."""
    settings: Any
    """Annotate it with a part of the schema, such as `HntlSettings`, and the method is given that part alone."""

    @classmethod
    def create(cls, student: Classifier, settings: Settings, **options: Any) -> Self:
        part = get_type_hints(cls)["settings"]
        return cls(student, settings if part is Any else settings.only(part), **options)

    def __init__(self, student: Classifier, settings: Any, *, trained: bool = False) -> None:
        """`trained` says that `student` is the user's own model, and does the task already."""
        self.student = student
        self.settings = settings

    def networks(self) -> nn.ModuleDict:
        """What a checkpoint keeps: every attribute that is a module."""
        return nn.ModuleDict({name: value for name, value in vars(self).items() if isinstance(value, nn.Module)})

    @abstractmethod
    def phases(self) -> Iterator[Phase]:
        """Each phase is run to its end before the next is asked for, so it can build on the last."""

    @property
    @abstractmethod
    def baseline(self) -> nn.Module:
        """After training: a classifier of the same data, before protection."""
