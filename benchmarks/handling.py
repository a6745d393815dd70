"""Do marks, and restrictions, outlast what a suspect does to its input? Pillow does the handling, not our own code."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from common import SEEDS, percentages, print_table, trained
from PIL import Image, ImageChops

import ntlguard
from ntlguard.augment.pixels import prepare
from ntlguard.data.classes import relabel
from ntlguard.data.lookup import load_data
from ntlguard.keys.key import read_key
from ntlguard.models.evaluation import Predictor, accuracy, predictor
from ntlguard.models.file import read_model
from ntlguard.ownership.probing import question
from ntlguard.ownership.statistics import PROBES, decide
from ntlguard.runtime import pick_device, tune_process

Handling = Callable[[Image.Image], Image.Image]


def jpeg_75(picture: Image.Image) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=75)
    return Image.open(file)


def scaled(factor: float) -> Handling:
    """The model then enlarges the picture to its own size again."""
    return lambda picture: picture.resize([round(factor * side) for side in picture.size], Image.Resampling.BILINEAR)


HANDLINGS: dict[str, Handling] = {
    "nothing": lambda picture: picture,
    "JPEG 75": jpeg_75,
    "0.75 resize": scaled(0.75),
    "one-pixel shift": lambda picture: ImageChops.offset(picture, 1, 1),
}


def suspect(model: str, handling: Handling) -> Predictor:
    classifier = read_model(Path(model))
    answer = predictor(classifier, classifier.spec.preprocessing.size, pick_device("auto"))

    def handled(images: torch.Tensor) -> torch.Tensor:
        pictures = [handling(Image.fromarray(image)) for image in images.byte().permute(0, 2, 3, 1).numpy()]
        return answer(torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2))

    return handled


def marks_table() -> None:
    table = []
    for row, data in (("mnist-keyed", "mnist"), ("cifar-keyed", "cifar10")):
        runs = [trained(row, seed) for seed in SEEDS]
        keys = [read_key(Path(run["key"])) for run in runs]
        probes = prepare(load_data(data, "data").test.round_robin(PROBES), keys[0].size).images
        for name, handling in HANDLINGS.items():
            found = [
                question(suspect(run["model"], handling), key, probes) for run, key in zip(runs, keys, strict=True)
            ]
            owned = sum(decide(evidence, does_the_task=True)[0] == "owned" for evidence in found)
            worst = f"{max(e.p_value for e in found):.0e}", f"{min(e.effect for e in found):.2f}"
            table.append([data, name, f"{owned} of {len(found)}", *worst])
    print_table(["Data", "The suspect first applies", "`owned`", "Largest p", "Smallest effect"], table)


def restrictions_table() -> None:
    table = []
    for row, data in (("mm-mt", "mnist"), ("c10-s10", "stl10")):
        models = [trained(row, seed)["model"] for seed in SEEDS]
        spec, target = read_model(Path(models[0])).spec, load_data(data, "data")
        test = prepare(relabel(target.test, target.classes, spec.classes, data), spec.preprocessing.size)
        for name, handling in (("JPEG 75", jpeg_75), ("0.5 resize", scaled(0.5))):
            answers = [suspect(model, handling)(test.images) for model in models]
            table.append([data, name, percentages(accuracy(found, test.labels) for found in answers)])
    print_table(["Blocked data", "The user first applies", "Accuracy %"], table)


if __name__ == "__main__":
    tune_process()
    with ntlguard.quiet():
        marks_table()
        restrictions_table()
