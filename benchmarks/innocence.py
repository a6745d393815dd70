"""Run `verify` on models that never saw the key: unmarked ones, and ones marked with other keys."""

import math
import tempfile
from collections import Counter
from pathlib import Path

from common import print_table, trained

import ntlguard
from ntlguard.runtime import tune_process

SEEDS = (1, 2, 3)
LEVELS = (0.01, 0.05, 0.25, 0.5)
# Row, data, and fresh keys per model. A ResNet takes several times as long to question.
SUSPECTS = (
    ("mnist-plain", "mnist", 20),
    ("mnist-keyed", "mnist", 40),
    ("cifar-plain", "cifar10", 5),
    ("cifar-keyed", "cifar10", 10),
)


def trials(row: str, data: str, keys: int) -> list[ntlguard.VerifyResult]:
    """Every pair has a key of its own, so the p-values are independent."""
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in SEEDS:
            run = trained(row, seed)
            for number in range(keys):
                key = ntlguard.keygen(Path(folder, f"{seed}-{number}.json"), size=run["size"]).key
                results.append(ntlguard.verify(run["model"], key=key, data=data))
    return results


def excess_p(values: list[float]) -> float:
    """One-sided Kolmogorov-Smirnov test, by the DKW bound: small if the p-values are smaller than uniform."""
    excess = max((rank + 1) / len(values) - value for rank, value in enumerate(sorted(values)))
    return math.exp(-2 * len(values) * excess**2)


def main() -> None:
    groups = {row: trials(row, data, keys) for row, data, keys in SUSPECTS}
    groups["all"] = [result for results in groups.values() for result in results]
    table = []
    for name, results in groups.items():
        verdicts, values = Counter(result.verdict for result in results), [result.p_value for result in results]
        shares = (f"{sum(p <= level for p in values) / len(values):.3f}" for level in LEVELS)
        counts = len(results), verdicts["owned"], verdicts["inconclusive"]
        table.append([name, *counts, f"{min(values):.1e}", *shares, f"{excess_p(values):.2f}"])
    levels = (f"p <= {level}" for level in LEVELS)
    print_table(["Suspects", "Pairs", "`owned`", "`inconclusive`", "Smallest p", *levels, "KS test"], table)


if __name__ == "__main__":
    tune_process()
    with ntlguard.quiet():
        main()
