"""Accuracy on a target whose labels are not read, by each method, with the same settings for all."""

import argparse
from statistics import mean
from typing import Any

from common import RUNS, SEEDS, kept, percentages, print_table, result_of

METHODS = ("erm", "dann", "nci")
PACS = ("pacs-photo", "pacs-art", "pacs-cartoon", "pacs-sketch")
ROWS = {target: ["--source", "mnist"] for target in ("usps", "mnist-m")} | {
    target: [*(f"--source={other}" for other in PACS if other != target), "--size=32", "--steps=100"] for target in PACS
}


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
            table.append([target, method, percentages(found), f"{100 * mean(found):.1f}", f"{before:.2f}, {after:.2f}"])
    print_table(["Target", "Method", "Accuracy %", "Mean", "Divergence before, after"], table)


if __name__ == "__main__":
    main()
