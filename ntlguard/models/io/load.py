"""The one loader: a classifier from ntlguard's own file, or from weights that anyone may have saved."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from pydantic import ValidationError

from ntlguard.core.errors import InputError, first_problem
from ntlguard.core.progress import note
from ntlguard.core.spec import ModelSpec
from ntlguard.models.backbones import require_runs
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import Description, as_flags
from ntlguard.models.io.file import METADATA_KEY, spec_from
from ntlguard.models.io.weights import misfits, other_class_count, read_tensors, unwrapped
from ntlguard.models.sources import SOURCES, source_of
from ntlguard.models.sources.base import SavedFolder, architecture_of

_MISFITS_NAMED = 3


def load_model(
    path: Path,
    flags: Description | None = None,
    classes: Callable[[], Sequence[str]] = tuple,
    *,
    guess: Description | None = None,
    pickles: bool = False,
) -> Classifier:
    """A classifier on the CPU, in evaluation mode. Without `flags`, the file must carry ntlguard's metadata.

    Flags beat what the file says, which beats `guess`, the backbone's published preprocessing and `classes()`.
    """
    folder = _saved_folder(path) if flags is not None and path.is_dir() else None
    weights = folder.weights if folder else path
    tensors, metadata = read_tensors(weights, pickles=pickles)
    own = spec_from(metadata[METADATA_KEY], weights) if METADATA_KEY in metadata and not folder else None
    if flags is None:
        if own is None:
            raise InputError(
                f"{path}: this safetensors file has no ntlguard metadata, so its architecture and classes are unknown.",
                "Give a model that 'ntlguard train' wrote.",
            )
        flags = Description()
    said = flags.over(folder.described if folder else Description.of(own) if own else guess or Description())
    if said.backbone is None:
        raise InputError(
            f"{path}: it has no ntlguard metadata, so its architecture is unknown.",
            "Describe it, as in --backbone torchvision:resnet18 --size 224 --crop 0.875.",
        )
    origin = "--backbone" if flags.backbone else str(path)
    source = source_of(said.backbone, origin)
    spec = _spec(said.over(source.published(said.backbone, origin)), said.classes or tuple(classes()), path)
    # Building a network draws random weights, which must not move the caller's generator.
    with torch.random.fork_rng([]):
        network = source.build(said.backbone, len(spec.classes), spec.preprocessing.size, origin)
    if folder:
        folder.require_stock(network)
    tensors = unwrapped(tensors, network)
    if count := other_class_count(tensors, network, len(spec.classes)):
        whose = "--classes has" if flags.classes else "the data has" if said.classes is None else "it should have"
        raise InputError(
            f"{path}: its head has {count:,} classes, and {whose} {len(spec.classes):,}.",
            "Use the data that it was trained on, and name its outputs in order with --classes.",
        )
    if found := misfits(tensors, network):
        more = f"; and {len(found) - _MISFITS_NAMED:,} more" if len(found) > _MISFITS_NAMED else ""
        raise InputError(
            f"{path}: its weights do not fit {spec.architecture} at {spec.preprocessing.size} px "
            f"({'; '.join(found[:_MISFITS_NAMED])}{more}).",
            "Use the file as it was written."
            if spec == own
            else "Give the --backbone and --size that it was built with.",
        )
    network.load_state_dict(tensors, strict=False)
    classifier = Classifier(network, spec).eval()
    require_runs(classifier, str(path))
    if METADATA_KEY not in metadata:
        note(f"Reading {path} as --backbone {spec.architecture} {as_flags(spec.preprocessing)}.")
    return classifier


def _saved_folder(path: Path) -> SavedFolder | None:
    return next(filter(None, (source.read_folder(path) for source in SOURCES)), None)


def _spec(said: Description, classes: tuple[str, ...], path: Path) -> ModelSpec:
    assert said.backbone is not None
    if len(classes) < 2:
        raise InputError(f"{path}: only one class is named.", "Name its outputs in order with --classes.")
    try:
        return ModelSpec(
            architecture=architecture_of(said.backbone),
            classes=classes,
            preprocessing=said.preprocessing(),
        )
    except ValidationError as error:
        raise InputError(
            f"{path}: its preprocessing cannot be used ({first_problem(error)}).",
            "Set it with --size, --crop or --std.",
        ) from None
