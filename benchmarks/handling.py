"""Do marks outlast what a suspect does to its input? Pillow does the handling, not our own code."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
from common import SEEDS, trained
from results import here, publish

import ntlguard
from ntlguard.data.everyday import Handling, handled, saved_as_jpeg, scaled, shifted
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.evidence.patches.detect import score_answers
from ntlguard.evidence.patches.queries import PROBES, query_suspect
from ntlguard.models.evaluation import Predictor, predictor
from ntlguard.models.load import load_model
from ntlguard.models.runtime import pick_device, tune_process
from ntlguard.vault.keys.key import read_key

MARKED = {"mnist-keyed": "mnist", "cifar-keyed": "cifar10"}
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=MARKED, default=list(MARKED))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    tune_process()
    with ntlguard.quiet(), torch.no_grad():
        marks_table(options.rows, options.seeds)
