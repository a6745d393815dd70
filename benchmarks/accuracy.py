"""Train each row with the defaults and fresh keys, and publish its held-out accuracies."""

import argparse
from collections.abc import Sequence
from statistics import mean
from typing import Any

from common import ROWS, SEEDS, command, percentages, trained
from results import publish

Runs = Sequence[dict[str, Any]]


def column(runs: Runs, *path: str, digits: int = 1) -> str:
    values: Sequence[Any] = runs
    for name in path:
        values = [value[name] for value in values]
    return percentages(values, digits)


def plain(row: str, runs: Runs) -> None:
    shares = (column(runs, "accuracy", name, digits=2) for name in ("allowed", "blocked", "baseline"))
    cells = [command(row), *shares, f"{max(run['peak_gb'] for run in runs):.1f} GB"]
    publish(
        "accuracy", ["Command", "Allowed %", "Blocked %", "Baseline %", "Peak memory"], [(cells, runs[0]["origin"])]
    )


def lock(row: str, runs: Runs) -> None:
    others = [[it[side] for it in run["against"].values() for side in ("stamped", "unstamped")] for run in runs]
    shares = (column(runs, "accuracy", name) for name in ("stamped", "baseline", "unstamped", "wrong_key_max"))
    took = " / ".join("yes" if run["took"] else "no" for run in runs)
    cells = [command(row), took, *shares, percentages(map(mean, others)), percentages(map(max, others))]
    headings = ["Stamped %", "Baseline %", "Unstamped %", "Best wrong key %", "Other domains, mean %", "Highest %"]
    publish("locks", ["Command", "Took", *headings], [(cells, runs[0]["origin"])])
    cells = [command(row), *(column(runs, "handling", name) for name in ("jpeg_90", "jpeg_75", "resize", "shift"))]
    headings = ["Command", "JPEG 90", "JPEG 75", "0.75 resize", "One-pixel shift"]
    publish("lock-handling", headings, [(cells, runs[0]["origin"])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    for row in options.rows:
        table = lock if ROWS[row].startswith("authorize") else plain
        table(row, [trained(row, seed) for seed in options.seeds])


if __name__ == "__main__":
    main()
