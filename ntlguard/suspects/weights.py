"""A file or a folder of weights as a suspect, or a bare network."""

from pathlib import Path

from torch import nn

from ntlguard.core.spec import Preprocessing
from ntlguard.formats.stored import open_stored
from ntlguard.formats.tensors import tensor_digest, tensors_of
from ntlguard.models.load import load_model
from ntlguard.models.sources.base import architecture_of
from ntlguard.suspects.base import Access, Suspect, SuspectConfig
from ntlguard.suspects.replies import Responder, responder_of


class WeightsSuspect(Suspect):
    access = Access.LABELS | Access.SCORES | Access.TENSORS
    in_hand = True
    normalises_itself = False

    @classmethod
    def accepts(cls, given: object) -> bool:
        return isinstance(given, Path)

    def __init__(self, given: Path | nn.Module, hints: SuspectConfig) -> None:
        super().__init__(given, hints)
        named, owners = hints.flags.backbone, hints.owners
        guess = owners if named is None or architecture_of(named) == owners.backbone else None
        stored = open_stored(given, hints.flags.weights)
        self._model, self.name = load_model(stored, hints.flags, hints.classes, guess=guess), str(stored.path)
        self.take_tensors(stored)
        self.classes, self.preprocessing = self._model.spec.classes, self._model.spec.preprocessing

    def responder(self, preprocessing: Preprocessing) -> Responder:
        return responder_of(self._model.behind(preprocessing), preprocessing.shape, self.hints.device)

    def has_digest(self, digest: str) -> bool | None:
        """A copy may have been saved under other names than its network's."""
        return super().has_digest(digest) or tensor_digest(tensors_of(self._model.network)) == digest
