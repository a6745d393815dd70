"""A short run on the default threads and on one, alone and beside as many busy processes as there are cores."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from unittest.mock import patch

from common import measure
from results import here, publish

HEADINGS = ["The machine", "One thread, s", "The default, s"]


def seconds(**variables: str) -> str:
    inherited = {name: it for name, it in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "KMP_"))}
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, inherited | variables, clear=True):
        run = measure("train", "--source=digits", "--method=supervised", "--steps=150", f"--out={folder}/m.safetensors")
    return f"{run['wall_seconds']:.0f}"


if __name__ == "__main__":
    for name, count in (("idle", 0), ("busy", len(os.sched_getaffinity(0)))):
        with ExitStack() as stack:
            for _ in range(count):
                stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
            cells = [seconds(OMP_NUM_THREADS="1"), seconds()]
        publish("busy", HEADINGS, [([name, *cells], here())])
