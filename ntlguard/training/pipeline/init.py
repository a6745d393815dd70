"""`--init`: the user's own model as the start of a run."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ntlguard.core.config.presets import KEPT, SMALL, SMALL_PARAMETERS
from ntlguard.core.errors import InputError
from ntlguard.core.progress import note, progress
from ntlguard.data.classes import listing, unmatched
from ntlguard.data.dataset import NO_CLASSES, Dataset, Split
from ntlguard.data.folder import Folder
from ntlguard.data.pixels import prepare
from ntlguard.evidence.patches.queries import PROBES
from ntlguard.evidence.scores.tilt import margins
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import ModelOverrides
from ntlguard.models.diagnosis import SAMPLE_IMAGES, diagnose
from ntlguard.models.evaluation import outputs

_LABELLED_AT_ONCE = 256
# A lead in logits: about seven times as likely as the next class.
_SURE = 2


def require_init(init: Path | None, described: ModelOverrides, out: Path, *, drop_protection: bool) -> None:
    """What can be said before any data is read."""
    if init is None:
        if drop_protection:
            raise InputError("--drop-protection: it applies only with --init.", "Add that, or drop the flag.")
        flags = ("crop", "interpolation", "classes", "weights", *(() if described.code else ("mean", "std")))
        if given := [name for name in flags if getattr(described, name)]:
            raise InputError(f"--{given[0]}: it describes your own model.", "Give that with --init, or drop the flag.")
    elif os.path.exists(out) and any(os.path.exists(path) and out.samefile(path) for path in (init, init / out.name)):
        raise InputError(f"--out {out}: this is the --init model, which is never overwritten.", "Choose another name.")


def needs_stand_ins(path: Path, model: Classifier, data: Dataset | Folder, flags: ModelOverrides) -> bool:
    """Whether the data has no labels of the model's classes. It may have only some of them, but no others beside."""
    classes = model.spec.classes
    if data.classes == NO_CLASSES:
        return True
    if len(data.classes) > len(classes):
        raise InputError(
            f"{path}: its head has {len(classes):,} classes, and the data has {len(data.classes):,}.",
            "Give data of its own classes, or images without labels.",
        )
    strangers = unmatched(data.classes, classes)
    if strangers and (flags.classes or len(strangers) < len(data.classes)):
        raise InputError(
            f"{path}: its classes ({listing(classes)}) lack {listing(strangers)} of {data.name}.",
            "Give the data's names, in the order of the model's outputs, with --classes.",
        )
    return bool(strangers)


def extras_for(model: Classifier, data: Dataset | Folder, *, stand_ins: bool) -> tuple[str, ...]:
    """The presets to lay over that of `--init`, which was tuned for stock networks with all their labels."""
    is_small = sum(parameter.numel() for parameter in model.parameters()) <= SMALL_PARAMETERS
    is_kept = stand_ins or len(data.classes) < len(model.spec.classes) or (is_small and model.source.traced)
    return (KEPT, SMALL)[: 1 + is_small] if is_kept else ()


def as_labelled_by(model: Classifier, data: Dataset, device: torch.device) -> Dataset:
    """With the model's own answers in place of labels.

    Any change of the weights overturns answers that were near a tie, and those were as likely wrong as right.
    So only the held-out images that it is sure of are kept to judge by, or else the surer half.
    """
    size = model.spec.preprocessing.shape
    model.to(device).eval()

    with progress("labelling", len(data.train) + len(data.test), brief=True) as advance:

        def answers(split: Split) -> tuple[Split, NDArray[np.float32]]:
            labels, leads = np.empty(len(split), np.int64), np.empty(len(split), np.float32)
            for start in range(0, len(split), _LABELLED_AT_ONCE):
                some = slice(start, start + _LABELLED_AT_ONCE)
                logits = outputs(model, prepare(split.take(some), size).images, device)
                labels[some], leads[some] = logits.argmax(1).numpy(), margins(logits).numpy()
                advance(len(logits))
            return Split(split.images, labels), leads

        train, (test, leads) = answers(data.train)[0], answers(data.test)
    sure = max(int((leads >= _SURE).sum()), len(test) // 2, PROBES)
    test = test.take(np.sort(np.argsort(-leads, kind="stable")[:sure]))
    model.cpu()
    if len(np.unique(train.labels)) < 2:
        raise InputError(
            f"{data.name}: the model gives all its images one answer, so its answers cannot stand in for labels.",
            "Give varied images of its own domain, and check --size, --mean and --std. A locked model needs labels.",
        )
    return replace(data, classes=model.spec.classes, train=train, test=test, stand_ins=True)


def warnings_about_init(path: Path, model: Classifier, data: Dataset, device: torch.device) -> list[str]:
    if data.stand_ins:
        return [
            f"{data.name} has no labels of the model's classes, so the answers of {path} stand in. Every accuracy is "
            f"agreement with those, on {len(data.test):,} held-out images that it is sure of, so measure the result on "
            "labelled images too. A wrong --size, --mean or --std does not show."
        ]
    sample = prepare(data.train.round_robin(SAMPLE_IMAGES), model.spec.preprocessing.shape)
    found, doubt = diagnose(model, sample, device)
    report = f"{path} gets {found:.1%} of {len(sample)} training images right."
    if doubt:
        return [f"{report} {doubt}"]
    note(report)
    return []
