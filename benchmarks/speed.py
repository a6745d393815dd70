"""Time the program against one plain fp32 PyTorch epoch of VGG-11, and then run step.py. Keep the machine idle."""

import argparse
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from common import ROWS, measure, percentages, train
from results import here, publish

IMAGES = 8000
BATCH = 128
ROUNDS = 3


def reference_epoch() -> float:
    """VGG-11's convolutions and the paper's small head, on 32 px images, with no tuning at all."""
    import torch

    from ntlguard.models.networks import Vgg

    network = Vgg("vgg11", 10, 32)
    optimiser = torch.optim.SGD(network.parameters(), 0.001, momentum=0.9)
    batches = list(
        zip(torch.randn(IMAGES, 3, 32, 32).split(BATCH), torch.randint(10, (IMAGES,)).split(BATCH), strict=True)
    )

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(images), labels).backward()
        optimiser.step()

    step(*batches[0])  # Start-up costs would flatter the comparison.
    started = time.perf_counter()
    for batch in batches:
        step(*batch)
    return time.perf_counter() - started


def timed_round(rows: list[str], seed: int) -> tuple[float, dict[str, dict[str, Any]]]:
    """Each round has its own reference, because a machine's speed drifts."""
    # In another process: a child's peak memory counts what its parent held when it was started.
    with get_context("spawn").Pool(1) as plain:
        epoch = plain.apply(reference_epoch)
    with tempfile.TemporaryDirectory() as folder:
        return epoch, {row: train(row, seed, Path(folder)) for row in rows}


def summary(row: str, runs: list[dict[str, Any]], epochs: tuple[float, ...]) -> list[str]:
    ratios = [run["wall_seconds"] / epoch for run, epoch in zip(runs, epochs, strict=True)]
    return [
        f"`{ROWS[row]}`",
        f"{median(run['wall_seconds'] for run in runs):.0f} s",
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{max(run['peak_gb'] for run in runs):.1f} GB",
        *(
            percentages((run["accuracy"].get(name) for run in runs for name in names), 2)
            for names in (("allowed", "stamped"), ("blocked", "unstamped"))
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=["mnist-keyed", "mnist-grid"])
    rows = parser.parse_args().rows
    helps = [measure("--help")["wall_seconds"] for _ in range(9)]
    epochs, rounds = zip(*(timed_round(rows, seed) for seed in range(ROUNDS)), strict=True)
    table = [summary(row, [runs[row] for runs in rounds], epochs) for row in rows]
    table.append(["`--help`", f"{median(helps):.2f} s", "", "", "", ""])
    table.append(["the reference epoch", f"{median(epochs):.1f} s", "1", "", "", ""])
    headings, origin = (
        ["Command", "CPU", "Wall time", "Reference epochs", "Peak memory", "Allowed %", "Blocked %"],
        here(),
    )
    publish("speed", headings, [([name, origin["hardware"], *cells], origin) for name, *cells in table], key=2)

    import step

    step.report()


if __name__ == "__main__":
    main()
