"""Do marks, and restrictions, outlast what a suspect does to its input? Pillow does the handling, not our own code."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from common import SEEDS, command, percentages, trained
from results import here, publish

import ntlguard
from ntlguard.data.classes import relabel
from ntlguard.data.everyday import Handling, handled, saved_as_jpeg, scaled, shifted
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.evidence.patches.detect import score_answers
from ntlguard.evidence.patches.queries import PROBES, query_suspect
from ntlguard.models.evaluation import Predictor, predictor
from ntlguard.models.load import load_model
from ntlguard.models.metrics import accuracy
from ntlguard.models.runtime import pick_device, tune_process
from ntlguard.vault.keys.key import read_key

MARKED = {"mnist-keyed": "mnist", "cifar-keyed": "cifar10"}
RESTRICTED = {
    "mm-mt": ("mnist-m", "mnist"),
    "mm-only": ("mnist-m", "mnist"),
    "c10-s10": ("cifar10", "stl10"),
    "c10-only": ("cifar10", "stl10"),
    "cifar-lock": ("cifar10", "stl10"),
}
HANDLINGS: dict[str, Handling] = {
    "nothing": lambda picture: picture,
    "JPEG 75": saved_as_jpeg(75),
    "0.75 resize": scaled(0.75),
    "one-pixel shift": shifted,
}


def suspect(model: str, handling: Handling) -> Predictor:
    classifier = load_model(Path(model))
    answer = predictor(classifier, classifier.spec.preprocessing.size, pick_device("auto"))
    return lambda images: answer(handled(images, handling))


def marks_table(rows: Sequence[str], seeds: Sequence[int]) -> None:
    table = []
    for row in rows:
        data, runs = MARKED[row], [trained(row, seed) for seed in seeds]
        keys = [read_key(Path(run["key"])) for run in runs]
        probes = prepare(load_data(data, "data").test.round_robin(PROBES), keys[0].size).images
        for name, handling in HANDLINGS.items():
            found = [
                score_answers(query_suspect(suspect(run["model"], handling), key, probes))
                for run, key in zip(runs, keys, strict=True)
            ]
            owned = sum(evidence.proves for evidence in found)
            worst = f"{max(e.p_value for e in found):.0e}", f"{min(e.effect for e in found):.2f}"
            table.append([data, name, f"{owned} of {len(found)}", *worst])
    headings = ["Data", "The suspect first applies", "`owned`", "Largest p", "Smallest effect"]
    publish("mark-handling", headings, [(cells, here()) for cells in table], key=2)


def restrictions_table(rows: Sequence[str], seeds: Sequence[int]) -> None:
    table = []
    handlings = saved_as_jpeg(75), scaled(0.75), scaled(0.5)
    for row in rows:
        (source, target), runs = RESTRICTED[row], [trained(row, seed) for seed in seeds]
        spec = load_model(Path(runs[0]["model"])).spec
        for role, name in (("source", source), ("blocked", target)):
            data = load_data(name, "data")
            test = prepare(relabel(data.test, data.classes, spec.classes, name), spec.preprocessing.size)
            cells = [
                percentages(accuracy(ranking(run, handling, test.images)[:, 0], test.labels) for run in runs)
                for handling in handlings
            ]
            if role == "blocked":
                second = (ranking(run, HANDLINGS["nothing"], test.images)[:, 1] for run in runs)
                cells.append(percentages(accuracy(answers, test.labels) for answers in second))
            table.append([command(row), f"{name} ({role})", *cells, *[""] * (role == "source")])
    headings = ["Model", "Images", "JPEG 75", "0.75 resize", "0.5 resize", "Second choice"]
    publish("restriction-handling", headings, [(cells, here()) for cells in table], key=2)


def ranking(run: dict[str, Any], handling: Handling, images: torch.Tensor) -> torch.Tensor:
    """Each handled image's classes, likeliest first. A locked model stamps the image after the handling."""
    model = ntlguard.load(run["model"], key=run["key"])
    return torch.cat([model(handled(batch, handling)) for batch in images.split(64)]).argsort(1, descending=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=[*RESTRICTED, *MARKED], default=[*RESTRICTED, *MARKED])
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    tune_process()
    with ntlguard.quiet(), torch.no_grad():
        restrictions_table([row for row in options.rows if row in RESTRICTED], options.seeds)
        marks_table([row for row in options.rows if row in MARKED], options.seeds)
