"""A file or a folder of weights as a suspect."""

from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from ntlguard.core.spec import Preprocessing
from ntlguard.data.geometry import resize
from ntlguard.models.evaluation import Predictor, outputs, predictor
from ntlguard.models.io.load import load_model
from ntlguard.models.sources.base import architecture_of
from ntlguard.models.tensors import tensors_of
from ntlguard.ownership.suspects.base import Access, Hints, Suspect


class WeightsSuspect(Suspect):
    access = Access.LABELS | Access.SCORES | Access.TENSORS
    normalises_itself = False

    @classmethod
    def accepts(cls, given: object) -> bool:
        return isinstance(given, Path)

    def __init__(self, given: Path, hints: Hints) -> None:
        super().__init__(given, hints)
        named, owners = hints.flags.backbone, hints.owners
        guess = owners if named is None or architecture_of(named) == owners.backbone else None
        self._model = load_model(given, hints.flags, hints.classes, guess=guess)
        self.name, self.tensors = str(given), tensors_of(self._model.network)
        self.classes, self.preprocessing = self._model.spec.classes, self._model.spec.preprocessing

    def predictor(self, preprocessing: Preprocessing) -> Predictor:
        return predictor(self._model.behind(preprocessing), preprocessing.size, self.hints.device)

    def scorer(self, preprocessing: Preprocessing) -> Callable[[Tensor], Tensor]:
        model, device = self._model.behind(preprocessing).to(self.hints.device).eval(), self.hints.device
        return lambda images: outputs(lambda batch: model(resize(batch, preprocessing.size)), images, device)
