"""What an ownership test is given, and what it gives back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from torch import Tensor

from ntlguard.keys.key import Key
from ntlguard.ownership.suspects.base import Access, InputFormat, Suspect

SUSPICIOUS_P = 1e-3


@dataclass(frozen=True, kw_only=True)
class Evidence(ABC):
    p_value: float
    """The chance of so clear a result from a suspect that never saw the key."""
    doubts: tuple[str, ...] = ()
    """Why a lack of proof does not clear the suspect."""

    found: ClassVar[str]
    """The reason for `owned`, in plain words."""
    not_found: ClassVar[str]

    @property
    @abstractmethod
    def proves(self) -> bool:
        """Whether it meets its own kind's rule for `owned`."""

    def among(self, tests: int) -> Self:
        """As one of this many planned tests, each of which is a chance for a fluke."""
        return replace(self, p_value=min(1.0, tests * self.p_value))


@dataclass(frozen=True, kw_only=True)
class Case:
    suspect: Suspect
    key: Key
    probes: Tensor


class OwnershipTest(ABC):
    needs: ClassVar[Access]

    @abstractmethod
    def run(self, case: Case, fed_as: InputFormat) -> Evidence: ...

    def is_promising(self, case: Case, fed_as: InputFormat) -> bool:
        """A cheap look at a further way of feeding the suspect. It can only skip a test, so no p becomes smaller."""
        return True
