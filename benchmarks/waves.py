"""Marks behind a thief's filters, by labels alone, with a fresh key for each run."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from common import RUNS, kept, result_of, trained
from results import publish
from subjects import CPU

import ntlguard
from ntlguard.attacks.inputs import jam, notch
from ntlguard.data.geometry import quantise
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.evidence.patches.queries import PROBES
from ntlguard.models.evaluation import predictor
from ntlguard.models.load import load_model
from ntlguard.models.metrics import Predictions
from ntlguard.models.runtime import seeded, tune_process
from ntlguard.training.protections import filters
from ntlguard.vault.keys.key import Key, read_key
from ntlguard.vault.keys.patterns import with_decoys
from ntlguard.vault.keys.waves import without_band

ROWS = {"mnist": ("mnist", 32), "svhn": ("svhn", 32), "cifar": ("cifar10", 64)}
DEAR = 0.02


def marked(row: str, seed: int) -> dict[str, Any]:
    if row == "mnist":
        return trained("mnist-keyed", seed)
    (data, size), name = ROWS[row], f"{row}-{seed}"

    def train() -> dict[str, Any]:
        key = RUNS / f"{name}.key"
        if not key.exists():
            ntlguard.keygen(key, size=size)
        flags = f"--source={data}", f"--key={key}", f"--seed={seed}", f"--out={RUNS / name}.safetensors"
        return result_of("train", "--patch=20", *flags, "--force")

    return kept(name, train)


def attacks(key: Key) -> Iterator[tuple[str, list[Callable[[torch.Tensor], torch.Tensor]]]]:
    """Each one's settings, the weakest last."""
    found = {name: list(it.values()) for name, it in (filters.everyday() | filters.knowing(key)).items()}
    yield from found.items()
    yield (
        "tiles",
        [partial(with_decoys, 1, key.size, value) for value in jam.STRENGTHS[::-1]],
    )
    yield "tile notch", [partial(notch.notched, brightness=it) for it in (True, False)]
    yield "band", [lambda it: quantise(without_band(it, key.size))]


def measure(row: str, seed: int) -> None:
    run = marked(row, seed)
    key, test = read_key(Path(run["key"])), load_data(ROWS[row][0], "data").test
    model = predictor(load_model(Path(run["model"])), key.size, CPU)
    probes, images = prepare(test.round_robin(PROBES), key.size).images, prepare(test.sample(1000), key.size)
    before, cells = Predictions.of(model, images).accuracy, {}
    for name, settings in attacks(key):
        cells[name] = "`owned`"
        for change in settings:
            with seeded(seed, CPU):
                if filters.shows(filters.behind(model, change), key, probes):
                    break
                cost = before - Predictions.of(filters.behind(model, change), images).accuracy
            cells[name] = f"{100 * cost:.1f}" if cost >= DEAR else f"**{100 * cost:.1f}**"
    about = [ROWS[row][0], seed, f"{100 * run['accuracy']['allowed']:.2f}", f"{run['wall_seconds']:.0f}"]
    headings = ["Data", "Seed", "Accuracy %", "Seconds", "Took", *cells]
    publish(
        "mark-filters",
        headings,
        [([*about, "yes" if run["took"] else "**no**", *cells.values()], run["origin"])],
        key=2,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    options = parser.parse_args()
    tune_process()
    with ntlguard.quiet():
        for row in options.rows:
            for seed in options.seeds:
                measure(row, seed)
