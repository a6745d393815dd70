"""A thief changes a marked model, and publishes the file under other tensor names."""

import argparse
import copy
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from results import here, publish
from subjects import SUBJECTS, Subject, finding, finetuned, photographs
from torch import nn

import ntlguard
from ntlguard.attacks.weights.quantise import rounded
from ntlguard.attacks.weights.reparametrise import reparametrise
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import Labelled, prepare
from ntlguard.formats.onnx_file import OnnxSession
from ntlguard.formats.tensors import tensors_of
from ntlguard.models.classifier import Classifier
from ntlguard.models.pruning import pruned
from ntlguard.runners.images import ImageSession

HEADINGS = ["The thief", "Points lost", "Verdict", "z", "Without data: points lost", "Verdict", "z"]
Stolen = tuple[str, Classifier | Path, float | None]
"""The attack, its result, and its accuracy on the owner's task, if it still does that."""


def scrambled(model: Classifier) -> Classifier:
    model = copy.deepcopy(model)
    assert reparametrise(model.network)
    return model


def on_a_new_task(subject: Subject, model: Classifier) -> tuple[str, Classifier]:
    name, size = ("cifar10", 32) if subject.is_compact else (photographs("pacs112-art"), 112)
    data = framed(load_data(name, "--data"), model.spec.preprocessing.at(size))
    model = copy.deepcopy(model)
    head = nn.Linear(model.head().in_features, len(data.classes))
    setattr(model.network, "classifier" if subject.is_compact else "fc", head)
    steps, rate = (1000, 3e-3) if subject.is_compact else (100, 1e-3)
    model = finetuned(model, prepare(data.train, size), steps, rate)
    return f"trains it for a new task, {Path(name).name}", model


def as_onnx(subject: Subject, model: Classifier, folder: Path) -> tuple[Path, float]:
    framing, test = model.spec.preprocessing, subject.splits[1]
    example = torch.zeros(1, 3, framing.size, framing.size)
    torch.onnx.export(model.network, (example,), folder / "fused.onnx", dynamo=False)
    quantize_dynamic(folder / "fused.onnx", folder / "stolen.onnx", weight_type=QuantType.QUInt8)
    session = ImageSession(OnnxSession(folder / "stolen.onnx"), folder / "stolen.onnx")
    answers = torch.tensor([session.run(it, framing)[0].argmax() for it in test.images[:2000].split(1)])
    return folder / "stolen.onnx", float((answers == test.labels[:2000]).float().mean())


def thefts(subject: Subject, model: Classifier, folder: Path) -> Iterator[Stolen]:
    def judged(name: str, stolen: Classifier) -> Stolen:
        return name, stolen, subject.accuracy(stolen)

    own, steps = subject.splits[0], 400 if subject.is_compact else 30
    if subject.is_compact:  # A tenth of the training images.
        count = {"mnist": 6000, "svhn": 800}[subject.name]
        own = Labelled(own.images[:count], own.labels[:count])
    yield judged("renames the tensors", model)
    yield judged("folds, rescales and permutes", scrambled(model))
    yield "exports to ONNX, fused and in 8 bits", *as_onnx(subject, model, folder)
    yield judged("rounds to 4 bits", rounded(copy.deepcopy(model), 4, per_row=True))
    sparse = copy.deepcopy(model)
    sparse.load_state_dict(pruned(sparse, 0.8, per_layer=False), strict=False)
    yield judged("prunes 80%", sparse)
    yield judged("prunes 80%, and fine-tunes", finetuned(sparse, own, steps, 1e-3 if subject.is_compact else 1e-4))
    yield judged("fine-tunes with SGD at 0.01", finetuned(model, own, steps, 1e-2, sgd=True))
    for rate in (1e-3, 3e-3, 1e-2) if subject.is_compact else (1e-4, 1e-3, 1e-2):
        tuned = finetuned(model, own, steps, rate)
        yield judged(f"fine-tunes with AdamW at {rate:g}", tuned)
    yield judged("fine-tunes at 0.01, then folds, rescales and permutes", scrambled(tuned))
    name, moved = on_a_new_task(subject, model)
    yield name, moved, None
    yield "trains it for that task, then folds, rescales and permutes", scrambled(moved), None


def verified(stolen: Classifier | Path, made: ntlguard.MarkResult, folder: Path) -> tuple[str, str]:
    file = stolen if isinstance(stolen, Path) else folder / "stolen.safetensors"
    if isinstance(stolen, Classifier):
        tensors = list(tensors_of(stolen.network).values())
        safetensors.torch.save_file({f"t{at}": tensors[it] for at, it in enumerate(torch.randperm(len(tensors)))}, file)
    return finding(ntlguard.verify(file, key=made.key, evidence="weights"), "weights")


def measure(subject: Subject, folder: Path) -> None:
    """The two markings meet the same attacks, with the same seed."""
    columns = []
    for made in (subject.marked(0.005), subject.marked(None)):
        torch.manual_seed(0)
        model = subject.load(made.model)
        before, column = subject.accuracy(model), []
        for name, stolen, kept in thefts(subject, model, folder):
            lost = "" if kept is None else f"{100 * (before - kept):z.1f}"
            column.append([name, lost, *verified(stolen, made, folder)])
            print(column[-1], flush=True)
        columns.append(column)
    rows = (([*measured, *blind[1:]], here()) for measured, blind in zip(*columns, strict=True))
    publish(f"mark-files-{subject.name}", HEADINGS, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    for name in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            measure(SUBJECTS[name], Path(folder))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with ntlguard.quiet(), warnings.catch_warnings(action="ignore"):
        main()
