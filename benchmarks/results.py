"""The result files in results/: one per table, in which every row records its commit and its hardware."""

import json
import platform
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
Row = tuple[Sequence[object], Mapping[str, str]]
"""Its cells, and where they were measured."""


def here() -> dict[str, str]:
    """The last commit that changed the package, and this machine."""

    def git(*arguments: str) -> str:
        with suppress(OSError, subprocess.CalledProcessError):  # A copy of the tree may lack its history.
            command = ["git", *arguments, "--", "ntlguard"]
            return subprocess.check_output(command, cwd=RESULTS.parent.parent, text=True).strip()
        return ""

    cpu = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name, family = (re.search(rf"{field}\s*: (.*)", cpu) for field in ("model name", "cpu family"))
    hardware = f"{name[1]} (family {family[1]})" if name and family else platform.processor()
    return {
        "commit": (git("log", "-1", "--format=%h") or "unknown") + ("-changed" if git("status", "--porcelain") else ""),
        "hardware": f"{hardware}, {'with' if 'avx512_bf16' in cpu else 'no'} bf16",
        "torch": version("torch").partition("+")[0],
    }


def read(table: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{table}.json").read_text())


def publish(table: str, headings: Sequence[str], rows: Iterable[Row], *, key: int = 1) -> None:
    """Print the rows, and put them into the table's file, in place of any whose first `key` cells are the same."""
    file = RESULTS / f"{table}.json"
    new = [{"cells": list(map(str, cells)), **origin} for cells, origin in rows]
    if not new:
        return
    print(markdown(headings, (row["cells"] for row in new)), end="\n\n", flush=True)
    old = read(table)["rows"] if file.exists() and read(table)["headings"] == list(headings) else []
    lines = map(json.dumps, {tuple(row["cells"][:key]): row for row in (*old, *new)}.values())
    RESULTS.mkdir(exist_ok=True)
    file.write_text(f'{{"headings": {json.dumps(headings)}, "rows": [\n' + ",\n".join(lines) + "\n]}\n")


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))
