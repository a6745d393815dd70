"""Time the program against one plain fp32 PyTorch epoch of VGG-11, and then run step.py. Keep the machine idle."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from common import ROWS, measure, percentages, print_table, train

IMAGES = 8000
BATCH = 128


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=["mnist-keyed", "mnist-grid"])
    rows = parser.parse_args().rows
    # The commands come first: a child's peak memory counts what its parent held when it was started.
    helps = [measure("--help") for _ in range(9)]
    with tempfile.TemporaryDirectory() as folder:
        runs = {ROWS[row]: train(row, 0, Path(folder)) for row in rows}
    epoch = reference_epoch()
    table = [
        [
            f"`{command}`",
            f"{run['wall_seconds']:.0f} s",
            f"{run['wall_seconds'] / epoch:.1f}",
            f"{run['peak_gb']:.1f} GB",
            percentages(run["accuracy"].get(name) for name in ("allowed", "blocked", "stamped", "unstamped")),
        ]
        for command, run in runs.items()
    ]
    table.append(
        ["`--help` (median of 9)", f"{statistics.median(run['wall_seconds'] for run in helps):.2f} s", "", "", ""]
    )
    table.append(["the reference epoch", f"{epoch:.1f} s", "1", "", ""])
    print_table(["Command", "Wall time", "Reference epochs", "Peak memory", "Allowed / blocked %"], table)

    import step

    step.report()


if __name__ == "__main__":
    main()
