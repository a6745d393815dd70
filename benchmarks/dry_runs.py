"""What `--dry-run` says, against the run itself."""

import argparse
import tempfile

from common import result_of
from results import here, publish

HEADINGS = ["Command", "Estimated s", "Took s", "Estimated GB", "Took GB"]
ROWS = {
    "mark": "train --source mnist --patch 20",
    "lock": "authorize --domain C10 --size 32 --backbone compact --steps 300",
    "adapt": "adapt --source mnist --target usps",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    for command in map(ROWS.__getitem__, parser.parse_args().rows):
        with tempfile.TemporaryDirectory() as folder:
            flags = [*command.split(), f"--out={folder}/model.safetensors"]
            plan, run = result_of(*flags, "--dry-run"), result_of(*flags)
        cells = [f"`{command}`", f"{plan['estimated_seconds']:.0f}", f"{run['seconds']:.0f}"]
        publish("dry-runs", HEADINGS, [([*cells, f"{plan['peak_bytes'] / 1e9:.1f}", f"{run['peak_gb']:.1f}"], here())])
