"""The one loader: a classifier from ntlguard's own file, or from weights that anyone may have saved."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.core.framing import spelled_size
from ntlguard.core.progress import note
from ntlguard.data.classes import listing
from ntlguard.data.dataset import Dataset
from ntlguard.data.folder import Folder
from ntlguard.data.framing import fit
from ntlguard.formats.base import ModelFormat, path_of
from ntlguard.formats.pytorch import ModuleInMemory, PyTorchFile
from ntlguard.formats.stored import open_stored
from ntlguard.formats.tensors import Tensors, require_finite
from ntlguard.models.backbones import classifier_of, explore, input_mode
from ntlguard.models.classifier import Classifier
from ntlguard.models.code import OWN_CODE, Code
from ntlguard.models.description import ModelOverrides, as_flags, normalisation_flags
from ntlguard.models.file import own_spec
from ntlguard.models.fitting import StateDictMapping, fit_to
from ntlguard.models.normalisation import likeliest, normalised_as, usual_for
from ntlguard.models.sources import SOURCES, source_of
from ntlguard.models.sources.base import SavedFolder, architecture_of

_MISFITS_NAMED = 3
_DESCRIBE = "Describe it, as in --backbone torchvision:resnet18 --size 224 --crop 0.875, or --backbone py:net.py:build."


def load_model(
    model: Path | nn.Module | ModelFormat,
    flags: ModelOverrides | None = None,
    classes: Callable[[], Sequence[str]] = tuple,
    *,
    guess: ModelOverrides | None = None,
    data: Dataset | Folder | None = None,
) -> Classifier:
    """A classifier on the CPU, in evaluation mode. A module is only copied.

    Flags beat what the file says, which beats `guess`, what `data` shows and the backbone's published preprocessing.
    Classes that nobody names are `classes()` if those are as many, and otherwise numbered.
    """
    flags = flags or ModelOverrides()
    path = model.path if isinstance(model, ModelFormat) else path_of(model)
    files = (isinstance(model, ModelFormat) and model.configuration) or path
    folder = _saved_folder(files, flags) if files.is_dir() else None
    stored = (
        model if isinstance(model, ModelFormat) else open_stored(folder.weights if folder else model, flags.weights)
    )
    stored.require_no_code()
    own = None if folder else own_spec(stored)
    if stored.has_own_names:
        raise InputError(
            f"{path}: this is {stored.called}, and this job needs a PyTorch network.",
            "Give the weights that it was exported from.",
        )
    if isinstance(stored, ModuleInMemory) and flags.backbone is None:
        flags = replace(flags, backbone=OWN_CODE, code=Code.of(stored.module))
    stated = folder.described if folder else ModelOverrides.of(own) if own else guess or ModelOverrides()
    said = flags.over(stated)
    if said.backbone is None:
        lacking = "config.json that timm or transformers wrote" if path.is_dir() else "ntlguard metadata"
        subject = "this pickle" if isinstance(stored, PyTorchFile) else "it"
        raise InputError(f"{path}: {subject} has no {lacking}, so its architecture is unknown.", _DESCRIBE)
    if said.config and architecture_of(said.backbone) != stated.backbone:
        said = replace(said, config=None)
    elif said.config and replace(flags, backbone=None, classes=None).over(stated) != stated:
        said = replace(said, config={"config.json": said.config.get("config.json", {})})  # The flags outdate the rest.

    loaded, fitted = build_with(stored.tensors, said, classes, path, data=data, named_by=flags, spare=bool(folder))
    if folder:
        folder.require_stock(loaded.network)
    require_finite(path, {name: tensor for name, tensor in fitted.tensors.items() if "mask" not in name})
    if own is None:
        _say_what_was_taken(path, fitted)
        loaded = _settled(loaded, said, data, path)
        backbone = said.code.name if said.code else loaded.spec.architecture
        note(f"Reading {path} as --backbone {backbone} {as_flags(loaded.spec.preprocessing)}.")
    return loaded


def build_with(
    tensors: Tensors,
    said: ModelOverrides,
    classes: Callable[[], Sequence[str]],
    path: Path,
    *,
    data: Dataset | Folder | None = None,
    named_by: ModelOverrides | None = None,
    spare: bool = False,
) -> tuple[Classifier, StateDictMapping]:
    """`named_by` are the user's flags. With `spare` the architecture is certain, so further layers do no harm."""
    origin = "--backbone" if named_by and named_by.backbone else str(path)
    source = source_of(str(said.backbone), origin)
    said = said.over(source.published(str(said.backbone), origin))
    outputs = len(said.classes or "12")

    def built() -> tuple[nn.Module, StateDictMapping]:
        # Building a network draws random weights, which must not move the caller's generator.
        with torch.random.fork_rng([]):
            network = source.given(said).build(str(said.backbone), outputs, min(said.shape) if said.size else 0, origin)
            if not source.traced:
                source.vary(network, fit_to(network, tensors).tensors)
        return network, fit_to(network, tensors)

    network, fitted = built()
    if count := fitted.other_outputs(network, outputs):
        outputs = count
        network, fitted = built()
    if found := [*fitted.misfits(network), *(f"{name[:80]} is extra" for name in fitted.extra if not spare)]:
        more = f"; and {len(found) - _MISFITS_NAMED:,} more" if len(found) > _MISFITS_NAMED else ""
        built_as = (
            said.code.name if said.code else f"{architecture_of(str(said.backbone))} at {spelled_size(said.shape)} px"
        )
        raise InputError(
            f"{path}: its weights do not fit {built_as} ({'; '.join(found[:_MISFITS_NAMED])}{more}).",
            "Use the file as it was written, or give the --backbone and --size that it was built with.",
        )
    network.load_state_dict(fitted.tensors, strict=False)
    wiring = None
    if source.traced:
        shapes = {picture.shape[:2] for picture in data.pictures()} if data and said.size is None else set()
        hint = len(said.classes or (data.classes if data else ()))
        said, wiring = explore(network, said, shapes if len(shapes) == 1 else (), hint if hint > 1 else None, str(path))
        outputs = wiring.outputs
    elif "L" in (mode := input_mode(network), said.mode):
        said = replace(said, mode=mode)
    whose = "--classes has" if named_by and named_by.classes else "it should have"
    said = replace(said, classes=class_names(outputs, said.classes, classes, path, whose))
    return classifier_of(network, said, wiring, outputs, str(path)), fitted


def class_names(
    outputs: int, said: tuple[str, ...] | None, others: Callable[[], Sequence[str]], path: Path, whose: str
) -> tuple[str, ...]:
    """One logit stands for two classes, and is high for the second."""
    count = max(outputs, 2)
    if said and len(said) == outputs == 1:
        return f"not {said[0]}", said[0]
    if said and len(said) != count:
        raise InputError(
            f"{path}: its head has {count:,} classes, and {whose} {len(said):,}.",
            "Name its outputs in order with --classes.",
        )
    names = said or tuple(others())
    return names if len(names) == count else tuple(map(str, range(count)))


def _saved_folder(path: Path, flags: ModelOverrides) -> SavedFolder | None:
    """The user's own code needs no library to build the folder's network, but can use what else it says."""
    try:
        folder = next(filter(None, (source.read_folder(path) for source in SOURCES)), None)
    except InputError:
        if flags.code:
            return None
        raise
    return SavedFolder(folder.weights, folder.described) if folder and flags.code else folder


def _say_what_was_taken(path: Path, fitted: StateDictMapping) -> None:
    taken, *others = (prefix.rstrip(".") for prefix in fitted.prefixes)
    if others:
        note(f"{path} fits under several prefixes. Taking '{taken}'. For another, add --weights {others[0] or '.'}.")
    elif fitted.unused:
        note(f"Not using {listing(fitted.unused, 3)} of {path}, which the network has no place for.")


def _settled(model: Classifier, said: ModelOverrides, data: Dataset | Folder | None, path: Path) -> Classifier:
    """With the normalisation that its BatchNorm statistics show, where neither its file nor the flags can say."""
    preprocessing = model.spec.preprocessing
    stated, unsaid = (preprocessing.mean, preprocessing.std), bool(said.code and not (said.mean or said.std))
    hidden = model.source.hidden_normalisation(model.spec.architecture, stated)
    if not unsaid and not hidden:
        return model
    found = None
    if pictures := [
        fit(np.broadcast_to(picture, (*picture.shape[:2], 3)), preprocessing)
        for picture in (data.pictures() if data else ())
    ]:
        images: Tensor = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)
        found = likeliest(model, images, [hidden] if hidden else usual_for(model, images))
    if found is None and hidden:
        note(
            f"If {path} was built with transform_input=True, as from published weights, "
            f"give {normalisation_flags(*hidden)}."
        )
    elif found is None:
        note(
            f"Warning: nothing shows how {path} normalises, so it gets pixels from 0 to 1. "
            "If that is wrong, give --mean and --std."
        )
    elif found != stated:
        shown = "that it was built with transform_input=True" if hidden else "how it normalises"
        note(f"The BatchNorm statistics of {path} show {shown}.")
    return normalised_as(model, found or stated).eval()
