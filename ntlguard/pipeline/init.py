"""`--init`: the user's own model as the start of a run."""

import os
from pathlib import Path

import torch

from ntlguard.core.errors import InputError
from ntlguard.core.progress import note
from ntlguard.data.classes import listing, unmatched
from ntlguard.data.dataset import Dataset
from ntlguard.data.folder import Folder
from ntlguard.data.pixels import prepare
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import Description
from ntlguard.models.diagnosis import SAMPLE_IMAGES, diagnose
from ntlguard.models.io.load import load_model


def require_init(init: Path | None, described: Description, out: Path, *, drop_protection: bool) -> None:
    """What can be said before any data is read."""
    if init is None:
        if drop_protection:
            raise InputError("--drop-protection: it applies only with --init.", "Add that, or drop the flag.")
        if given := [name for name in ("mean", "std", "crop", "interpolation", "classes") if getattr(described, name)]:
            raise InputError(f"--{given[0]}: it describes your own model.", "Give that with --init, or drop the flag.")
    elif not os.path.exists(init):
        raise InputError(f"--init {init}: no such file or folder.", "Check the path.")
    elif os.path.exists(out) and any(os.path.exists(it) and out.samefile(it) for it in (init, init / out.name)):
        raise InputError(f"--out {out}: this is the --init model, which is never overwritten.", "Choose another name.")


def open_init(path: Path, described: Description, source: Dataset | Folder) -> Classifier:
    model = load_model(path, described, lambda: source.classes, pickles=True)
    classes = model.spec.classes
    if len(classes) != len(source.classes):
        raise InputError(
            f"{path}: it has {len(classes):,} classes, and {source.name} has {len(source.classes):,}.",
            "Give data of all its classes and no others: a class without images would be forgotten.",
        )
    if strangers := unmatched(source.classes, classes):
        raise InputError(
            f"{path}: its classes ({listing(classes)}) lack {listing(strangers)} of {source.name}.",
            "Give the data's names, in the order of the model's outputs, with --classes.",
        )
    return model


def doubts_about_init(path: Path, model: Classifier, data: Dataset, device: torch.device) -> list[str]:
    sample = prepare(data.train.round_robin(SAMPLE_IMAGES), model.spec.preprocessing.size)
    found, doubt = diagnose(model, sample, device)
    report = f"{path} gets {found:.1%} of {len(sample)} training images right."
    if doubt:
        return [f"{report} {doubt}"]
    note(report)
    return []
