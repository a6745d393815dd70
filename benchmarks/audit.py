"""Audit the models of accuracy.py, and print every attack against every one of them."""

import argparse
from typing import Any

from common import ROWS, kept, print_table, result_of, trained

AUDITED = ("mnist-keyed", "cifar-keyed", "mnist-lock", "cifar-lock", "mm-mt", "mm-only")
FREE = "jpeg blur noise halve shift crop mirror prune quantise batch-norm standardise least-likely"


def audited(row: str, seed: int, *, quick: bool, free: bool) -> dict[str, Any]:
    flags = ["--quick"] * quick + [f"--attack={attack}" for attack in FREE.split() if free]
    name = f"{row}-{seed}-audit{'-quick' * quick}{'-free' * free}"
    return kept(name, lambda: result_of("audit", trained(row, seed)["model"], *flags))


def cell(found: dict[str, Any] | None) -> str:
    if found is None:
        return ""
    if found["verdict"]:
        word = {"held": "owned", "ruined": "ruined", "broken": "lost"}[found["outcome"]]
        text = f"{word}, {found['p_value']:.0e} ({-100 * found['clean_cost']:+z.1f})"
    else:
        alone = f" / {100 * found['without_model']:.0f}" if found.get("labelled_images") else ""
        text = f"{100 * found['recovered']:.0f}{alone} ({-100 * found['clean_cost']:+z.0f})"
    return f"**{text}**" if found["outcome"] == "broken" else text


def print_audits(audits: dict[str, dict[str, Any]]) -> None:
    columns = [{"none": it["before"]} | {row["name"]: row for row in it["attacks"]} for it in audits.values()]
    names = dict.fromkeys(name for column in sorted(columns, key=len, reverse=True) for name in column)
    print_table(["Attack", *audits], ([f"`{name}`", *(cell(it.get(name)) for it in columns)] for name in names))
    for row, it in audits.items():
        print(f"- {row} ({it['suite']}, {it['wall_seconds']:.0f} s, {it['peak_gb']:.1f} GB): {it['headline']}")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=AUDITED)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--free", action="store_true", help="only the attacks that need no labels and no gradients")
    options = parser.parse_args()
    audits = {row: audited(row, options.seed, quick=options.quick, free=options.free) for row in options.rows}
    for marked in (True, False):
        if group := {row: it for row, it in audits.items() if (it["protection"] == "mark") == marked}:
            print_audits(group)


if __name__ == "__main__":
    main()
