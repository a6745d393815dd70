"""A Python function, or a module, as a suspect."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ntlguard.core.spec import Preprocessing
from ntlguard.models.evaluation import Predictor, batch_size
from ntlguard.ownership.queries import DECLINED
from ntlguard.ownership.suspects.base import Hints, Suspect
from ntlguard.ownership.suspects.vocabulary import Vocabulary, labels_in

Function = Callable[[Any], Any]


class FunctionSuspect(Suspect):
    """A function gets N x H x W x 3 uint8 arrays. A module gets N x 3 x H x W floats from 0 to 1."""

    most_images = 500  # It may be a paid service.
    name = "the callable"

    @classmethod
    def accepts(cls, given: object) -> bool:
        return callable(given)

    def __init__(self, given: Function, hints: Hints) -> None:
        super().__init__(given, hints)
        said = hints.described()
        self.preprocessing, self.classes = said.preprocessing(), said.classes or hints.classes()
        self._function, self._vocabulary = given, Vocabulary(self.classes, blank=DECLINED)

    def predictor(self, preprocessing: Preprocessing) -> Predictor:
        @torch.no_grad()
        def answer(images: Tensor) -> Tensor:
            numbers: list[int] = []
            for batch in images.split(batch_size(images.shape[-1])):
                labels = labels_in(_call(self._function, batch), len(batch), "the suspect")
                numbers += map(self._vocabulary.number, labels)
            return torch.tensor(numbers)

        return answer


def _call(function: Function, batch: Tensor) -> Any:
    if not isinstance(function, nn.Module):
        return function(batch.byte().permute(0, 2, 3, 1).numpy().copy())
    modes = {module: module.training for module in function.modules()}
    try:
        # In training mode, BatchNorm would learn from the queries.
        return function.eval()((batch / 255).to(next(function.parameters(), batch).device))
    finally:
        for module, mode in modes.items():
            module.training = mode
