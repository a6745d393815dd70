"""From a `--backbone` name to a classifier."""

from collections.abc import Sequence

import torch

from ntlguard.core.spec import ModelSpec
from ntlguard.models.classifier import Classifier
from ntlguard.models.sources import source_of
from ntlguard.models.sources.base import architecture_of, wrong_size


def new_classifier(backbone: str, classes: Sequence[str], size: int, *, pretrained: bool) -> Classifier:
    """A classifier to train, with a fresh head."""
    network, preprocessing = source_of(backbone).start(backbone, len(classes), size, pretrained=pretrained)
    spec = ModelSpec(architecture=architecture_of(backbone), classes=tuple(classes), preprocessing=preprocessing)
    classifier = Classifier(network, spec)
    require_runs(classifier, "--backbone")
    return classifier


def require_runs(classifier: Classifier, origin: str) -> None:
    """Some timm networks accept only certain sizes, and say so only when they run."""
    size = classifier.spec.preprocessing.size
    try:
        with torch.no_grad():
            classifier.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise wrong_size(origin, classifier.spec.architecture, size, error) from error
