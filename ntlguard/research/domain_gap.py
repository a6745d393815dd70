"""Measurements of domains: how far apart a model holds them, and how much each can teach alone."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.config.settings import Settings
from ntlguard.data.dataset import Dataset, Split
from ntlguard.data.pixels import prepare
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import outputs, predictor
from ntlguard.models.metrics import Predictions
from ntlguard.models.runtime import Runtime, seeded
from ntlguard.training.loop import Loop
from ntlguard.training.methods.supervised import supervised_phase
from ntlguard.training.protections.streams import RunInputs
from ntlguard.training.protections.unprotected import Unprotected

SAMPLE_IMAGES = 500
VALIDATION_ONE_IN = 5


def proxy_divergence(
    model: Classifier, sources: Sequence[Dataset], target: Dataset, device: torch.device, images: int = SAMPLE_IMAGES
) -> float:
    """2 (1 - 2 e), where e is the held-out error of a linear probe that tells target from source features.

    It runs from 0, where the probe only guesses, to 2.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import balanced_accuracy_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model.to(device).eval()

    def features(split: Split, count: int) -> Tensor:
        sample = split.take(np.random.default_rng(0).permutation(len(split))[:count])
        images = prepare(sample, model.spec.preprocessing.size).images
        return outputs(lambda pixels: model.embed_and_classify(pixels)[0], images, device)

    def table(part: str) -> tuple[Tensor, list[int]]:
        each = max(1, images // len(sources))
        ours = torch.cat([features(getattr(source, part), each) for source in sources])
        theirs = features(getattr(target, part), images)
        return torch.cat([ours, theirs]), [0] * len(ours) + [1] * len(theirs)

    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000))
    held_out, sides = table("test")
    error = 1 - balanced_accuracy_score(sides, probe.fit(*table("train")).predict(held_out))
    return max(0.0, 2 * (1 - 2 * float(error)))


def class_spread(answers: Tensor) -> float:
    """Return the perplexity of the answers: as many equally common classes would be as varied."""
    return float(torch.special.entr(answers.bincount() / len(answers)).sum().exp())


def standalone_accuracy(start: Classifier, domain: Dataset, settings: Settings, runtime: Runtime) -> float:
    """Of a copy of `start` that learns this domain alone. It is scored on training images that it did not get."""
    order = np.random.default_rng(settings.seed).permutation(len(domain.train))
    cut = max(1, min(2 * SAMPLE_IMAGES, len(order) // VALIDATION_ONE_IN))
    alone = replace(domain, train=domain.train.take(order[cut:]), test=domain.train.take(order[:cut]))
    model = copy.deepcopy(start)
    with seeded(settings.seed, runtime.device):
        streams = Unprotected(RunInputs(settings=settings, domains=[alone]), runtime)
        Loop(networks=model, streams=streams, settings=settings, runtime=runtime).run(
            [supervised_phase(model, settings)]
        )
    return Predictions.of(predictor(model, settings.size, runtime.device), streams.test).accuracy
