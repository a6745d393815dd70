"""examples/own_model on CIFAR-10 as a folder of files, from scratch at 32 px and from ImageNet weights at 64 px."""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

from common import RUNS
from folders import cifar_folder
from huggingface_hub import hf_hub_download
from results import here, publish

WALKTHROUGH = Path(__file__).parent.parent / "examples/own_model/walkthrough.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=("scratch", "imagenet"), default=["scratch", "imagenet"])
    for row in parser.parse_args().rows:
        flags = []
        if row == "imagenet":
            flags = [
                "--size=64",
                "--epochs=4",
                "--start",
                hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"),
            ]
        folder = RUNS / f"own-{row}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(folder / "challenge", ignore_errors=True)
        origin, walk = here(), [sys.executable, WALKTHROUGH, cifar_folder(RUNS / "cifar10"), *flags]
        printed, table = subprocess.check_output(walk, cwd=folder, text=True), []
        for weights, share in re.findall(r"(\w+): accuracy by the owner's own code (\S+)", printed):
            verdicts = re.findall(rf"{weights} as \w+: (\S+) \(p = ([^,]+)", printed)
            cells = [row, weights, f"{100 * float(share):.1f}", *(f"`{verdict}`, p = {p}" for verdict, p in verdicts)]
            table.append((cells, origin))
        publish(
            "own-model", ["Start", "Weights", "Accuracy %", "As safetensors", "As ONNX", "By a challenge"], table, key=2
        )


if __name__ == "__main__":
    main()
