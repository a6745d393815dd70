"""Train each row with the defaults and fresh keys, and print held-out accuracies, one per run."""

import argparse
from collections.abc import Sequence
from statistics import mean
from typing import Any

from common import ROWS, SEEDS, percentages, print_table, trained

Runs = Sequence[dict[str, Any]]


def column(runs: Runs, *path: str) -> str:
    values: Sequence[Any] = runs
    for name in path:
        values = [value[name] for value in values]
    return percentages(values)


def trained_table(results: dict[str, Runs]) -> None:
    names = "allowed", "blocked", "baseline", "least_likely"
    table = [
        [f"`{ROWS[row].split(' --against')[0]}`", *(column(runs, "accuracy", name) for name in names), memory(runs)]
        for row, runs in results.items()
    ]
    print_table(["Command", "Allowed %", "Blocked %", "Baseline %", "Leakage %", "Peak memory"], table)


def unseen_table(results: dict[str, Runs]) -> None:
    table = [
        [
            ROWS[row].split()[2],
            name,
            *(column(runs, "against", name, field) for field in ("accuracy", "baseline", "least_likely")),
            percentages([cells["chance"]]),
        ]
        for row, runs in results.items()
        for name, cells in runs[0]["against"].items()
    ]
    print_table(["Source", "Against", "Accuracy %", "Baseline %", "Leakage %", "Chance %"], table)


def lock_tables(row: str, runs: Runs) -> None:
    print(f"`{ROWS[row]}` (peak memory {memory(runs)})\n")
    places = {runs[0]["domain"]: ("accuracy",)} | {name: ("against", name) for name in runs[0]["against"]}
    fields = "stamped", "unstamped", "baseline", "least_likely"
    matrix = [
        [name, *(column(runs, *place, field) for field in fields), column(runs[:1], *place, "chance")]
        for name, place in places.items()
    ]
    print_table(["Images", "Stamped %", "Unstamped %", "Baseline %", "Leakage %", "Chance %"], matrix)
    others = [mean(cells[field] for cells in run["against"].values() for field in fields[:2]) for run in runs]
    rest = [
        ["mean of the other domains' cells", percentages(others)],
        *([name, column(runs, "accuracy", name)] for name in ("wrong_key_median", "wrong_key_max")),
        *([name, column(runs, "handling", name)] for name in runs[0]["handling"]),
    ]
    print_table(["Figure", "%"], rest)


def memory(runs: Runs) -> str:
    return f"{max(run['peak_gb'] for run in runs):.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    results: dict[str, Runs] = {row: [trained(row, seed) for seed in options.seeds] for row in options.rows}
    locks = {row: results.pop(row) for row in options.rows if ROWS[row].startswith("authorize")}
    trained_table(results)
    unseen_table(results)
    for row, runs in locks.items():
        lock_tables(row, runs)


if __name__ == "__main__":
    main()
