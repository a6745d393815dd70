"""Accuracy on a target whose labels are not read, by each method, with the same settings for all."""

import argparse
from statistics import mean
from typing import Any

from common import RUNS, SEEDS, kept, percentages, result_of
from results import publish

METHODS = ("erm", "dann", "nci")
ROWS = {target: ["--source", "mnist"] for target in ("usps", "mnist-m")}


def adapted(target: str, method: str, seed: int) -> dict[str, Any]:
    name = f"adapt-{target}-{method}-{seed}"
    flags = f"--target={target}", f"--method={method}", f"--seed={seed}", f"--out={RUNS / name}.safetensors"
    return kept(name, lambda: result_of("adapt", *ROWS[target], *flags, "--force"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    table = []
    for target in options.rows:
        for method in options.methods:
            runs = [adapted(target, method, seed) for seed in options.seeds]
            found = [run["accuracy"]["target"] for run in runs]
            before, after = (mean(run["divergence"][when] for run in runs) for when in ("before", "after"))
            table.append(([target, method, percentages(found), f"{before:.2f}", f"{after:.2f}"], runs[0]["origin"]))
    publish("adaptation", ["Target", "Method", "Accuracy %", "Divergence before", "After"], table, key=2)


if __name__ == "__main__":
    main()
