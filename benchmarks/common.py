"""What the benchmarks share: the runs, and a way to time the real program."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from results import here

RUNS = Path(__file__).parent / "runs"
SEEDS = (1, 2, 3)
LUMA = (0.299, 0.587, 0.114)

ROWS = {
    "mnist-keyed": "train --source mnist --patch 20",
    "mnist-grid": "train --source mnist --patch 20 --pattern grid",
    "mnist-plain": "train --source mnist --method supervised",
    "svhn-plain": "train --source svhn --method supervised --backbone compact",
    "cifar-keyed": "train --source C10 --patch 20",
    "cifar-plain": "train --source C10 --method supervised",
    "mm-mt": "train --source MM --target MT",
    **{f"mm-mt-{it}": f"train --source MM --target MT --method {it}" for it in ("ntl", "cuti", "target-class")},
    "c10-s10": "train --source C10 --target S10",
    **{
        f"{source}-{target}": f"train --source pacs112-{source} --target pacs112-{target} --size 112"
        for source, target in (("photo", "sketch"), ("cartoon", "sketch"), ("art", "cartoon"))
    },
    "mm-only": "train --source MM --source-only --against MT",
    "sn-only": "train --source SN --source-only --against MT",
    "c10-only": "train --source C10 --source-only --against S10",
    "photo-only": "train --source pacs-photo --source-only "
    "--against pacs-art --against pacs-cartoon --against pacs-sketch",
    "mnist-lock": "authorize --domain mnist --against usps --against svhn --against mnist-m",
    "cifar-lock": "authorize --domain C10 --against S10",
    "grey-svhn-lock": "authorize --domain grey-svhn.npz --against mnist",
    "mnist-m-lock": "authorize --domain mnist-m --against svhn",
    "svhn-lock": "authorize --domain svhn --against mnist",
    "sketch-lock": "authorize --domain pacs-sketch --against pacs-photo",
    "stl-lock": "authorize --domain S10 --against C10",
    "usps-lock": "authorize --domain usps --against mnist",
}


def measure(*arguments: str, tree: Path | None = None) -> dict[str, Any]:
    """Run `ntlguard`, or the one in `tree`, in a process of its own. Returns its stdout, times and peak memory."""
    with tempfile.TemporaryFile("w+") as stdout:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "ntlguard", *arguments], stdout=stdout, cwd=tree)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        output = stdout.read()
    if process.returncode not in (0, 3, 4):
        sys.exit(f"ntlguard {' '.join(arguments)} exited with {process.returncode}")
    unit = 1 if sys.platform == "darwin" else 1024
    times = {"wall_seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    return {"stdout": output, **times, "peak_gb": usage.ru_maxrss * unit / 1e9}


def tree_at(commit: str) -> Path:
    """The package as it was at an earlier commit."""
    if not (tree := RUNS.absolute() / f"tree-{commit}").exists():
        with tempfile.NamedTemporaryFile(suffix=".tar") as packed:
            command = ["git", "archive", f"--output={packed.name}", commit, "ntlguard"]
            subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
            shutil.unpack_archive(packed.name, tree)
    return tree


def train(row: str, seed: int, folder: Path) -> dict[str, Any]:
    """One run with the defaults. In a new folder it gets a fresh key."""
    out = folder / f"{row}-{seed}.safetensors"
    return result_of(*arguments(row), "--seed", str(seed), "--out", str(out), "--force")


def arguments(row: str) -> list[str]:
    return [str(greyed(it.removeprefix("grey-"))) if it.startswith("grey-") else it for it in ROWS[row].split()]


def greyed(file: str) -> Path:
    """A data set of `NTLGUARD_DATA` without its colour."""
    with np.load(Path(os.environ["NTLGUARD_DATA"], file)) as data:
        grey = {name: (data[name] @ LUMA).round().astype(np.uint8) for name in ("x_train", "x_test")}
        np.savez(RUNS / f"grey-{file}", **dict(data) | grey)
    return RUNS / f"grey-{file}"


def result_of(*arguments: str, tree: Path | None = None) -> dict[str, Any]:
    measured = measure(*arguments, "--json", tree=tree)
    return json.loads(measured.pop("stdout")) | measured


def trained(row: str, seed: int) -> dict[str, Any]:
    """The run's result, from `RUNS` if it is there. Delete that folder to measure afresh."""
    return kept(f"{row}-{seed}", lambda: train(row, seed, RUNS))


def kept(name: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    saved = RUNS / f"{name}.json"
    if not saved.exists():
        RUNS.mkdir(exist_ok=True)
        saved.write_text(json.dumps({"origin": here()} | work(), indent=2))
    return json.loads(saved.read_text())


def percentages(values: Iterable[float | None], digits: int = 1) -> str:
    return " / ".join(f"{100 * value:.{digits}f}" for value in values if value is not None)


def command(row: str) -> str:
    """As the tables show it."""
    return f"`{ROWS[row].split(' --against')[0]}`"
