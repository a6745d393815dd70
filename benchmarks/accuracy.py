"""Train each row with the defaults and fresh keys, and print held-out accuracies, one per run."""

import argparse

from common import ROWS, SEEDS, percentages, print_table, trained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    table = []
    for row in options.rows:
        runs = [trained(row, seed) for seed in options.seeds]
        table.append(
            [
                f"`{ROWS[row]}`",
                *(percentages(run["accuracy"][name] for run in runs) for name in ("allowed", "blocked", "baseline")),
                f"{max(run['wall_seconds'] for run in runs):.0f} s",
                f"{max(run['peak_gb'] for run in runs):.1f} GB",
            ]
        )
    print_table(["`ntlguard train`", "Allowed %", "Blocked %", "Baseline %", "Longest", "Peak memory"], table)


if __name__ == "__main__":
    main()
