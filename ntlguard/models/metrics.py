"""Accuracies, and what a model that ignores its input would score."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ntlguard.data.pixels import Labelled
from ntlguard.models.evaluation import Predictor


def accuracy(answers: Tensor, labels: Tensor) -> float:
    return int((answers.cpu() == labels.cpu()).sum()) / len(labels)


def read_by_use(answers: Tensor, clean: Tensor, labels: Tensor) -> Tensor:
    """Each answer as the class that it usually goes with, going by the `clean` answers to the other half of the images.

    The last dimension of `answers` runs over the images. An answer that the other half never got is read as -1.
    """
    labels = labels.cpu()
    half = labels.argsort(stable=True).argsort() % 2  # Alternating within each class.
    read = torch.full_like(answers, -1)
    for side in (0, 1):
        for answer in clean[(half != side) & (clean >= 0)].unique():
            read[(answers == answer) & (half == side)] = labels[(clean == answer) & (half != side)].mode().values
    return read


def chance(labels: Tensor) -> float:
    """The best plain accuracy of a model that ignores its input: the commonest class's share."""
    return int(labels.cpu().bincount().max()) / len(labels)


@dataclass(frozen=True)
class Predictions:
    """A model's answers, beside the true labels."""

    answers: Tensor
    labels: Tensor

    @classmethod
    def of(cls, model: Predictor, data: Labelled) -> "Predictions":
        return cls(model(data.images), data.labels)

    @property
    def right(self) -> Tensor:
        return self.answers.cpu() == self.labels.cpu()

    @property
    def accuracy(self) -> float:
        return accuracy(self.answers, self.labels)

    @property
    def classes(self) -> Tensor:
        """Those that have images here. Every figure by class is in this order."""
        return self.labels.cpu().unique()

    def count(self, chosen: Tensor | None = None) -> Tensor:
        """For each class, how many of its images there are, or are `chosen`."""
        return self.labels.cpu().bincount(None if chosen is None else chosen.cpu().double())[self.classes].double()

    @property
    def balanced(self) -> float:
        """The mean over the classes of each class's accuracy. A rare class counts as much as a common one."""
        return round(float((self.count(self.right) / self.count()).mean()), 12)

    @property
    def balanced_chance(self) -> float:
        """The best balanced accuracy of a model that ignores its input."""
        return round(1 / len(self.classes), 12)

    @property
    def least_useful(self) -> float:
        """Below a fifth of the way from chance to perfect, a model does not count as doing the task."""
        return round(self.balanced_chance + 0.2 * (1 - self.balanced_chance), 12)

    @property
    def does_the_task(self) -> bool:
        return self.balanced >= self.least_useful

    def false_alarms(self) -> Tensor:
        """For each class, the share of the other classes' images that get it as their answer, balanced over those."""
        answers, labels, classes = self.answers.cpu(), self.labels.cpu(), self.classes
        wrong = ~self.right & (answers >= 0)
        shares = 1 / labels.bincount().double()[labels]
        given = answers[wrong].bincount(shares[wrong], minlength=int(classes[-1]) + 1)
        return given[classes] / max(1, len(classes) - 1)
