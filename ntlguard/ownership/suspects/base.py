"""What every suspect provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, ClassVar

import torch
from torch import Tensor

from ntlguard.core.spec import IMAGENET_MEAN, Preprocessing
from ntlguard.models.description import Description, Triple, normalisation_flags
from ntlguard.models.diagnosis import USUAL_NORMALISATIONS
from ntlguard.models.evaluation import Predictor
from ntlguard.models.io.weights import Tensors

# Caffe's networks take 0 to 255, less ImageNet's mean.
_NORMALISATIONS = (*USUAL_NORMALISATIONS, (IMAGENET_MEAN, (1 / 255, 1 / 255, 1 / 255)))


class Access(Flag):
    """What can be had of a suspect."""

    LABELS = auto()
    SCORES = auto()
    TENSORS = auto()


@dataclass(frozen=True)
class InputFormat:
    """One way of feeding a suspect."""

    bgr: bool = False
    normalisation: tuple[Triple, Triple] | None = None
    """The mean and the deviation of red, green and blue. None where the suspect normalises by itself."""

    def __str__(self) -> str:
        order = "BGR" if self.bgr else "RGB"
        return f"{order} with {normalisation_flags(*self.normalisation)}" if self.normalisation else order


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What is known of a suspect before it is opened."""

    flags: Description
    owners: Description
    """The model that was marked, as its run recorded it. A copy is likely to be used in the same way."""
    size: int
    """The key's."""
    classes: Callable[[], tuple[str, ...]]
    """The data's. Call it as late as can be, since it may download."""
    device: torch.device

    def described(self, own: Description | None = None) -> Description:
        return self.flags.over(own or self.owners).over(Description(size=self.size))


class Suspect(ABC):
    access: ClassVar[Access] = Access.LABELS
    most_images: ClassVar[int] = 10_000
    """For its accuracies."""

    name: str
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    """The likeliest."""
    normalises_itself = True
    tensors: Tensors | None = None
    """With `Access.TENSORS`."""

    @classmethod
    @abstractmethod
    def accepts(cls, given: object) -> bool:
        """Whether `verify`'s first argument is of this kind. A path comes as a `Path` that exists."""

    def __init__(self, given: Any, hints: Hints) -> None:
        self.hints = hints

    @abstractmethod
    def predictor(self, preprocessing: Preprocessing) -> Predictor:
        """Its answers to images as they are given: the number of a class, or DECLINED."""

    def scorer(self, preprocessing: Preprocessing) -> Callable[[Tensor], Tensor] | None:
        """With `Access.SCORES`: a row of scores for each image."""
        return None

    def input_formats(self) -> list[InputFormat]:
        """The ordinary ways of feeding it, the likeliest first. A file's own word is no more than that."""
        hints = self.hints
        normalisations: list[tuple[Triple, Triple] | None] = [None]
        if not self.normalises_itself:
            stated = self.preprocessing.mean, self.preprocessing.std
            usual = [(hints.owners.mean or stated[0], hints.owners.std or stated[1]), *_NORMALISATIONS]
            normalisations = [stated] if hints.flags.mean or hints.flags.std else [stated, *usual]
        return [InputFormat(bgr, it) for it in dict.fromkeys(normalisations) for bgr in (False, True)]

    def labels(self, fed_as: InputFormat) -> Predictor:
        """Its answers to RGB pixels, fed in this way."""
        order, changes = slice(None, None, -1 if fed_as.bgr else 1), {}
        if fed_as.normalisation:
            changes = {"mean": fed_as.normalisation[0][order], "std": fed_as.normalisation[1][order]}
        answer = self.predictor(self.preprocessing.model_copy(update=changes))
        return (lambda images: answer(images.flip(1))) if fed_as.bgr else answer
