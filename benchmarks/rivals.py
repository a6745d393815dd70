"""Restrict MNIST-M from MNIST by each method, and audit them alike. Set OMP_NUM_THREADS=1."""

import argparse
import json
from pathlib import Path
from typing import Any

from common import kept, result_of, trained
from results import publish

from ntlguard.attacks.suite import Suite
from ntlguard.research.reproduction.uncertainty import interval

METHODS = {"H-NTL": "mm-mt", "NTL": "mm-mt-ntl", "CUTI": "mm-mt-cuti", "TargetClass": "mm-mt-target-class"}
# These cost more than any attack without labels, so they matter only where none of those works.
LABELLED = ("finetune", "patch", "transntl")
STREAMS = {"allowed": "source", "blocked": "target"}


def with_interval(run: dict[str, Any], stream: str) -> str:
    share = run["accuracy"][stream]
    record = json.loads(Path(run["private"], "run.json").read_text())
    low, high = interval([share], record["data"][STREAMS[stream]]["test"])
    return f"{100 * share:.1f} ({100 * low:.1f} to {100 * high:.1f})"


def recovered(attack: dict[str, Any]) -> str:
    share = f"{100 * attack['recovered']:.0f}"
    return f"**{share}**" if attack["outcome"] == "broken" else share


def compare(method: str, seed: int) -> None:
    row = METHODS[method]
    run = trained(row, seed)
    flags = ["--suite=standard-v2", *(f"--attack={it}" for it in Suite().attacks if it not in LABELLED)]
    audit = kept(f"{row}-{seed}-audit-v2", lambda: result_of("audit", run["model"], *flags))
    attacks = {it["name"]: it for it in audit["attacks"]}
    first = attacks.get(audit["cheapest"])
    summary = {
        "Method": method,
        "MNIST-M %": with_interval(run, "allowed"),
        "MNIST %": with_interval(run, "blocked"),
        "Training, s": f"{run['cpu_seconds']:.0f}",
        "Cheapest attack that worked": f"`{first['name']}`" if first else "none",
        "Its images": f"{first['labelled_images'] + first['unlabelled_images']:,}" if first else "",
        "Its steps": f"{first['steps']:,}" if first else "",
        "It recovers %": f"{100 * first['recovered']:.0f}" if first else "",
        "Attacks that worked": f"{sum(it['outcome'] == 'broken' for it in attacks.values())} of {len(attacks)}",
    }
    publish("rivals", list(summary), [(list(summary.values()), audit["origin"])])
    cells = [method, *map(recovered, attacks.values())]
    publish("rivals-attacks", ["Attack", *(f"`{name}`" for name in attacks)], [(cells, audit["origin"])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for method in options.methods:
        compare(method, options.seed)


if __name__ == "__main__":
    main()
