"""Time `mark`, `issue` and `verify` on a large file, beside copying and hashing it. It needs Linux, for its /proc."""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from common import RUNS
from results import here, publish

from ntlguard.formats.safetensors_codec import serialised
from ntlguard.formats.spool import spooled
from ntlguard.formats.tensors import TensorInfo

HEADINGS = ["File", "Command", "Seconds", "Times a copy and a hash", "Memory, GB", "Result"]
WIDTH, HIDDEN, WORDS = 4096, 11008, 32000


def write_model(path: Path, gib: int) -> None:
    """With the shapes of a Llama of 7 billion weights, and as many of its tensors as fit."""
    block = [(WIDTH, WIDTH)] * 4 + [(HIDDEN, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN)]
    shapes, left = {}, gib * 2**29
    for number, shape in enumerate([(WORDS, WIDTH), *block * 1000]):
        if shape[0] * shape[1] <= left:
            shapes[f"{number:04}.weight"], left = shape, left - shape[0] * shape[1]
    like = {name: TensorInfo(shape, torch.bfloat16) for name, shape in shapes.items()}
    tensors = spooled(like, lambda name, rows: 0.02 * torch.randn(rows.stop - rows.start, shapes[name][1]))
    with path.open("wb") as file:
        file.writelines(serialised(tensors))


def copy_and_hash(path: Path) -> float:
    os.sync()
    started = time.perf_counter()
    shutil.copyfile(path, copy := path.with_suffix(".copy"))
    with copy.open("rb") as file:
        hashlib.file_digest(file, "sha256")
    seconds = time.perf_counter() - started
    copy.unlink()
    return seconds


def run(folder: Path, *arguments: str) -> tuple[float, float, dict]:
    """Return the seconds from start to exit, the most memory that was not file cache, and the result."""
    os.sync()
    started, peak = time.perf_counter(), 0
    process = subprocess.Popen(
        [sys.executable, "-m", "ntlguard", *arguments, "--json"], stdout=subprocess.PIPE, cwd=folder
    )
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))))
        time.sleep(0.02)
    return time.perf_counter() - started, peak * 1024 / 1e9, json.loads(process.communicate()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--innocent", action="store_true", help="Also verify the original, which gets the whole test.")
    options = parser.parse_args()
    os.environ.pop("OMP_NUM_THREADS", None)
    commands = {
        "`mark`": ("mark", "model.safetensors"),
        "`issue`": ("issue", "marked.safetensors", "--to", "Acme", "--out", "copies"),
        "`verify`, the copy": ("verify", "copies/acme.safetensors", "--key", "marked.private"),
        **(
            {"`verify`, the original": ("verify", "model.safetensors", "--key", "marked.private")}
            if options.innocent
            else {}
        ),
    }
    for gib in options.gib:
        with tempfile.TemporaryDirectory(dir=RUNS) as scratch:
            write_model(model := Path(scratch, "model.safetensors"), gib)
            # The second copy reuses the memory that the first one has just freed, which a virtual machine does sooner.
            first, second = copy_and_hash(model), copy_and_hash(model)
            rows = [[f"{gib} GiB", "a copy and a hash, twice", f"{first:.1f} / {second:.1f}", "", "", ""]]
            for name, arguments in commands.items():
                seconds, peak, result = run(model.parent, *arguments)
                shown = [
                    result.get("verdict") or result.get("error"),
                    *(leak["customer"] for leak in result.get("leaked_by", ())),
                ]
                figures = f"{seconds:.1f}", f"{seconds / first:.1f} / {seconds / second:.1f}", f"{peak:.2f}"
                rows.append([f"{gib} GiB", name, *figures, ", ".join(filter(None, shown))])
            publish("large-files", HEADINGS, [(cells, here()) for cells in rows], key=2)


if __name__ == "__main__":
    main()
