"""Run the ownership test on models that never saw the key: unmarked ones, and ones marked with other keys."""

import math
from collections import Counter
from pathlib import Path

from common import SEEDS, print_table, trained

import ntlguard
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.keys.key import new_key
from ntlguard.models.evaluation import predictor
from ntlguard.models.io.load import load_model
from ntlguard.ownership.evidence.base import Evidence
from ntlguard.ownership.evidence.combine import decide
from ntlguard.ownership.queries import PROBES
from ntlguard.runtime import pick_device, tune_process

LEVELS = (0.01, 0.05, 0.25, 0.5)
# Row, data, and fresh keys per model. A ResNet takes several times as long to question.
SUSPECTS = (
    ("mnist-plain", "mnist", 20),
    ("mnist-keyed", "mnist", 40),
    ("cifar-plain", "cifar10", 4),
    ("cifar-keyed", "cifar10", 6),
)


def trials(row: str, data: str, keys: int) -> list[Evidence]:
    """Every pair has a key of its own, so the p-values are independent."""
    held_out = load_data(data, "data").test
    found = []
    for seed in SEEDS:
        run = trained(row, seed)
        suspect = predictor(load_model(Path(run["model"])), run["size"], pick_device("auto"))
        probes = prepare(held_out.round_robin(PROBES), run["size"]).images
        for _ in range(keys):
            key = new_key(purpose="ownership", pattern="keyed", patch=20, size=run["size"])
            found.append(question(suspect, key, probes))
    return found


def excess_p(values: list[float]) -> float:
    """One-sided Kolmogorov-Smirnov test, by the DKW bound: small if the p-values are smaller than uniform."""
    excess = max((rank + 1) / len(values) - value for rank, value in enumerate(sorted(values)))
    return math.exp(-2 * len(values) * excess**2)


def main() -> None:
    groups = {row: trials(row, data, keys) for row, data, keys in SUSPECTS}
    groups["all"] = [result for results in groups.values() for result in results]
    table = []
    for name, results in groups.items():
        verdicts = Counter(decide(result, does_the_task=True)[0] for result in results)
        values = [result.p_value for result in results]
        shares = (f"{sum(p <= level for p in values) / len(values):.3f}" for level in LEVELS)
        counts = len(results), verdicts["owned"], verdicts["inconclusive"]
        table.append([name, *counts, f"{min(values):.1e}", *shares, f"{excess_p(values):.2f}"])
    levels = (f"p <= {level}" for level in LEVELS)
    print_table(["Suspects", "Pairs", "`owned`", "`inconclusive`", "Smallest p", *levels, "KS test"], table)


if __name__ == "__main__":
    tune_process()
    with ntlguard.quiet():
        main()
