"""Which normalisation a network was trained with. Its first BatchNorm layer remembers, so this needs no labels."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

import torch
from torch import Tensor

from ntlguard.core.spec import IMAGENET_MEAN, IMAGENET_STD
from ntlguard.data.geometry import grey
from ntlguard.models.batch_norm import norm_layers
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import as_triple
from ntlguard.models.evaluation import batch_size
from ntlguard.models.sources.base import Normalisation

USUAL_NORMALISATIONS: tuple[Normalisation, ...] = (
    (IMAGENET_MEAN, IMAGENET_STD),
    ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    ((0, 0, 0), (1, 1, 1)),
    ((0, 0, 0), (1 / 255, 1 / 255, 1 / 255)),
)
# Of `_mismatch`. Twice the deviation gives about 1.
_CLEARLY, _UNRELATED = 0.1, 0.7


class _Seen(Exception):
    """Ends a forward pass at the first BatchNorm layer."""


def normalised_as(model: Classifier, normalisation: Normalisation) -> Classifier:
    return model.behind(model.spec.preprocessing.model_copy(update={"mean": normalisation[0], "std": normalisation[1]}))


def usual_for(model: Classifier, images: Tensor) -> list[Normalisation]:
    """The usual ones, and these images' own mean and deviation."""
    pixels = (grey(images.float()) if model.spec.preprocessing.mode == "L" else images.float()) / 255
    mean, std = (
        [round(value, 3) for value in found.tolist()] for found in (pixels.mean((0, 2, 3)), pixels.std((0, 2, 3)))
    )
    return [*USUAL_NORMALISATIONS, (as_triple(mean), as_triple([max(deviation, 0.001) for deviation in std]))]


def likeliest(model: Classifier, images: Tensor, others: Sequence[Normalisation]) -> Normalisation | None:
    """Its own, unless another fits clearly better. None where no statistics tell, or none fits them."""
    own = model.spec.preprocessing.mean, model.spec.preprocessing.std
    found = {
        candidate: _mismatch(normalised_as(model, candidate), images) - _CLEARLY * (candidate == own)
        for candidate in (own, *others)
    }
    best = min(found, key=found.__getitem__)
    return best if found[best] < _UNRELATED else None


@torch.no_grad()
def _mismatch(model: Classifier, images: Tensor) -> float:
    seen: list[tuple[Tensor, ...]] = []

    def catch(layer: torch.nn.Module, given: tuple[Tensor, ...]) -> None:
        values = given[0].transpose(0, 1).flatten(1)
        seen.append(
            (layer.get_buffer("running_mean"), layer.get_buffer("running_var"), values.mean(1), values.square().mean(1))
        )
        raise _Seen

    with ExitStack() as stack:
        for layer in norm_layers(model):
            stack.enter_context(layer.register_forward_pre_hook(catch))
        for batch in images.split(batch_size(images.shape[-2:])) if norm_layers(model) else ():
            with suppress(_Seen):
                model(batch.float())
    if not seen or bool((seen[0][1] == 1).all()):  # It was never trained.
        return torch.inf
    stored_mean, stored_variance, mean, square = (
        torch.stack(column).mean(0).cpu().double() for column in zip(*seen, strict=True)
    )
    variance, stored_variance = (square - mean**2).clamp(min=1e-12), stored_variance.clamp(min=1e-12)
    return float(
        ((mean - stored_mean) ** 2 / stored_variance + (variance / stored_variance).log() ** 2 / 2).quantile(0.5)
    )
