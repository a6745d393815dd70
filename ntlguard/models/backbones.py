"""From a network to a classifier that runs."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

import torch
from pydantic import ValidationError
from torch import nn

from ntlguard.core.errors import InputError, brief, first_problem
from ntlguard.core.framing import Shape, as_shape, spelled_size
from ntlguard.core.limits import MAX_SIZE, MIN_SIZE
from ntlguard.core.spec import Mode, ModelSpec
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import ModelOverrides
from ntlguard.models.sources import source_of
from ntlguard.models.sources.base import architecture_of, wrong_size
from ntlguard.models.wiring import TracedWiring, trace

_USUAL_SIZES = (224, 32, 28, 64, 96, 128, 256, 48, 16, 112, 150, 160, 299, 384)


def new_classifier(
    backbone: str, classes: Sequence[str], size: int, *, pretrained: bool, said: ModelOverrides | None = None
) -> Classifier:
    """A classifier to train, with a fresh head. `said` has the code or the configuration that `backbone` needs."""
    said = replace(said or ModelOverrides(), backbone=backbone, size=size)
    source = source_of(backbone).given(said)
    network, preprocessing = source.start(backbone, len(classes), size, pretrained=pretrained)
    said, wiring = ModelOverrides.of_input(preprocessing).over(said), None
    if source.traced:
        said, wiring = explore(network, replace(said, mode=None), [], len(classes), "--backbone")
        if wiring.outputs != len(classes):
            raise InputError(
                f"--backbone: its network has {wiring.outputs:,} outputs, and the data has {len(classes):,} classes.",
                "Give its function an argument num_classes.",
            )
    return classifier_of(network, replace(said, classes=tuple(classes)), wiring, len(classes), "--backbone")


def classifier_of(
    network: nn.Module, said: ModelOverrides, wiring: TracedWiring | None, outputs: int, origin: str
) -> Classifier:
    """In evaluation mode. Some stock networks accept only certain sizes, and say so only when they run."""
    try:
        spec = ModelSpec(
            architecture=architecture_of(str(said.backbone)),
            classes=said.classes or (),
            preprocessing=said.preprocessing(),
            config=said.config,
        )
    except ValidationError as error:
        raise InputError(
            f"{origin}: its preprocessing or its classes cannot be used ({first_problem(error)}).",
            "Set them with --size, --crop, --std or --classes.",
        ) from None
    model = Classifier(network, spec, wiring, outputs).eval()
    if wiring is None:
        _require_runs(model, origin, 1)
    return model


def require_trainable(model: Classifier, origin: str, *, marking: bool = False) -> None:
    """A stamp is square, and most losses and attacks need a logit for each class. H-NTL's mark needs neither."""
    if not marking and (model.outputs == 1 or model.spec.preprocessing.width):
        cause = "one logit" if model.outputs == 1 else f"an input of {spelled_size(model.spec.preprocessing.shape)} px"
        raise InputError(
            f"{origin}: it has {cause}, and this needs a square input and a logit for each class.",
            "'ntlguard mark', 'train --patch' and 'verify' take it as it is.",
        )
    if model.source.traced:  # An auxiliary head runs only in training.
        with torch.random.fork_rng([]):
            _require_runs(copy.deepcopy(model).train(), origin, 2)


def _require_runs(model: Classifier, origin: str, images: int) -> None:
    shape = model.spec.preprocessing.shape
    try:
        with torch.no_grad():
            model(torch.zeros(images, 3, *shape))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise wrong_size(
            origin, "its network" if model.source.traced else model.spec.architecture, shape, error
        ) from error


def input_mode(network: nn.Module) -> Mode:
    """Going by its first convolution, which is a guess for a network that is no stock one."""
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    return "L" if first is not None and first.in_channels == 1 else "RGB"


def explore(
    network: nn.Module, said: ModelOverrides, shapes: Iterable[Shape], classes: int | None, origin: str
) -> tuple[ModelOverrides, TracedWiring]:
    """Run it at the size that was said, or else at the data's `shapes` and the usual sizes until one works."""
    natives = [shape for shape in shapes if all(MIN_SIZE <= side <= MAX_SIZE for side in shape)]
    sizes = [said.shape] if said.size else dict.fromkeys([*natives, *map(as_shape, _USUAL_SIZES)])
    modes: Iterable[Mode] = [said.mode] if said.mode else dict.fromkeys((input_mode(network), "RGB", "L"))
    errors = []
    for shape, mode in product(sizes, modes):
        try:
            wiring = trace(network, (1 if mode == "L" else 3, *shape), classes)
        except MemoryError:
            raise
        except Exception as error:  # The user's code can raise anything.
            errors.append(error)
        else:
            return replace(said, size=shape[0] if shape[0] == shape[1] else shape, mode=mode), wiring
    tried = f"{spelled_size(said.shape)} px images" if said.size else "images of any usual size"
    raise InputError(
        f"{origin}: its network fails on {tried} ({brief(errors[0])}).",
        "Give the --size that it takes. It must turn a batch of images, and nothing else, into scores.",
    ) from errors[0]
