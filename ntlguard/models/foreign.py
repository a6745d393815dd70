"""A classifier from weights that anyone may have saved."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from pydantic import ValidationError

from ntlguard.core.errors import InputError, first_problem
from ntlguard.core.progress import note
from ntlguard.models.backbones import build_network, published, require_runs
from ntlguard.models.classifier import Classifier, ModelSpec
from ntlguard.models.description import Description, as_flags
from ntlguard.models.file import METADATA_KEY, spec_from
from ntlguard.models.timm_folder import read_timm_folder
from ntlguard.models.weights import misfits, other_class_count, read_tensors, unwrapped

_MISFITS_NAMED = 3


def open_foreign(
    path: Path,
    flags: Description,
    classes: Callable[[], Sequence[str]],
    *,
    guess: Description | None = None,
    pickles: bool = False,
) -> Classifier:
    """Flags beat what the file says, which beats `guess`, the backbone's published preprocessing and `classes()`."""
    weights, own, pooling = read_timm_folder(path) if path.is_dir() else (path, None, None)
    tensors, metadata = read_tensors(weights, pickles=pickles)
    if METADATA_KEY in metadata and own is None:
        own = Description.of(spec_from(metadata[METADATA_KEY], weights))
    said = flags.over(own or guess or Description())
    if said.backbone is None:
        raise InputError(
            f"{path}: it has no ntlguard metadata, so its architecture is unknown. Describe it, as in "
            "--backbone torchvision:resnet18 --size 224 --crop 0.875."
        )
    origin = "--backbone" if flags.backbone else str(path)
    spec = _spec(said.over(published(said.backbone, origin)), said.classes or tuple(classes()), path)
    # Building a network draws random weights, which must not move the caller's generator.
    with torch.random.fork_rng([]):
        network = build_network(said.backbone, len(spec.classes), spec.preprocessing.size, origin)
    stock = getattr(network, "global_pool", None)
    stock = getattr(stock, "pool_type", stock)
    if pooling and isinstance(stock, str) and stock != pooling:
        raise InputError(f"{path}: its global_pool is '{pooling}'. Only timm's stock '{stock}' can be used.")
    tensors = unwrapped(tensors, network)
    if count := other_class_count(tensors, network, len(spec.classes)):
        whose = "--classes has" if flags.classes else "the data has" if said.classes is None else "it should have"
        raise InputError(
            f"{path}: its head has {count:,} classes, and {whose} {len(spec.classes):,}. "
            "Use the data that it was trained on, and name its outputs in order with --classes."
        )
    if found := misfits(tensors, network):
        more = f"; and {len(found) - _MISFITS_NAMED:,} more" if len(found) > _MISFITS_NAMED else ""
        raise InputError(
            f"{path}: its weights do not fit {spec.architecture} at {spec.preprocessing.size} px "
            f"({'; '.join(found[:_MISFITS_NAMED])}{more}). Give the --backbone and --size that it was built with."
        )
    network.load_state_dict(tensors, strict=False)
    classifier = Classifier(network, spec).eval()
    require_runs(classifier, str(path))
    if METADATA_KEY not in metadata:
        note(f"Reading {path} as --backbone {spec.architecture} {as_flags(spec.preprocessing)}.")
    return classifier


def _spec(said: Description, classes: tuple[str, ...], path: Path) -> ModelSpec:
    assert said.backbone is not None
    if len(classes) < 2:
        raise InputError(f"{path}: only one class is named. Name its outputs in order with --classes.")
    try:
        return ModelSpec(
            architecture=said.backbone.partition(".")[0],
            classes=classes,
            preprocessing=said.preprocessing(),
        )
    except ValidationError as error:
        raise InputError(
            f"{path}: its preprocessing cannot be used ({first_problem(error)}). Set it with --size, --crop or --std."
        ) from None
