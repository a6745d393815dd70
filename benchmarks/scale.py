"""A short `train` on 10,000 image files and on 100,000: the time before its first step, and its memory. Linux only."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from common import RUNS
from folders import cifar_folder
from results import here, publish

COMMAND = "train --backbone compact --size 64 --method supervised --steps 20 --force"


def watch(process: subprocess.Popen[str], peak: list[int]) -> None:
    """Resident memory that no file backs: what the system could not take back."""
    while process.poll() is None:
        try:
            status = Path(f"/proc/{process.pid}/status").read_text()
        except OSError:
            return
        peak[0] = max(peak[0], sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))))
        time.sleep(0.02)


def measure(data: Path, scratch: str) -> tuple[float, float]:
    command = [sys.executable, "-m", "ntlguard", *COMMAND.split(), f"--source={data}", f"--out={scratch}/m.safetensors"]
    started, ready, peak = time.perf_counter(), None, [0]
    environment = os.environ | {"NTLGUARD_CACHE": scratch}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        threading.Thread(target=watch, args=(run, peak)).start()
        for line in run.stderr or ():
            if line.startswith("Training "):
                ready = time.perf_counter()
    if ready is None or run.returncode not in (0, 3):
        sys.exit(f"ntlguard exited with {run.returncode}")
    return ready - started, peak[0] * 1024 / 1e6


def main() -> None:
    found = {}
    for images in (10_000, 100_000):
        data = cifar_folder(RUNS / f"files-{images}", images)
        with tempfile.TemporaryDirectory(dir=RUNS) as scratch:
            (cold, memory), (warm, _) = measure(data, scratch), measure(data, scratch)
        found[f"{images:,}"] = cold, warm, memory
    table = [
        [name, f"{cold:.1f} s", f"{warm:.1f} s", f"{memory:.0f} MB"] for name, (cold, warm, memory) in found.items()
    ]
    headings = ["Images", "First run: ready after", "Second run", "Peak memory, less file cache"]
    publish("scale", headings, [(cells, here()) for cells in table])


if __name__ == "__main__":
    main()
