"""Time a command beside the same command of an earlier commit, on one thread. Every run has a fresh key."""

import argparse
import os
import tempfile
from functools import partial
from typing import Any

from common import ROWS, arguments, command, kept, percentages, result_of, trained, tree_at
from results import publish

HEADINGS = ["Command", "Seconds", "Earlier commit", "Its seconds", "Ratio", "Allowed %", "Its baseline %", "Took"]


def at_commit(commit: str, row: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return result_of(*arguments(row), "--seed=1", f"--out={folder}/model.safetensors", tree=tree_at(commit))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="b7b4164")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=["mnist-keyed", "cifar-lock"])
    parser.add_argument("--seeds", nargs="*", type=int, default=[1])
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    for row in options.rows:
        before = kept(f"{row}-at-{options.commit}", partial(at_commit, options.commit, row))
        if runs := [trained(row, seed) for seed in options.seeds]:
            cells = [
                command(row),
                " / ".join(f"{run['wall_seconds']:.0f}" for run in runs),
                options.commit,
                f"{before['wall_seconds']:.0f}",
                " / ".join(f"{run['wall_seconds'] / before['wall_seconds']:.2f}" for run in runs),
                percentages((run["accuracy"].get(name) for run in runs for name in ("allowed", "stamped")), 2),
                percentages([before["accuracy"]["baseline"]], 2),
                f"{sum(run['took'] for run in runs)} of {len(runs)}",
            ]
            publish("speedup", HEADINGS, [(cells, runs[0]["origin"])])


if __name__ == "__main__":
    main()
