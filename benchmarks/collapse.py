"""Which setting makes NCI collapse on PACS's sketches, and would `adapt` notice? Its guard is off here."""

import argparse
import json
from functools import partial

from common import RUNS, kept, percentages, result_of
from results import publish

from ntlguard.core.config.presets import merged
from ntlguard.research.reproduction import TABLES

CHANGES = {
    "none": {},
    "half of each batch is target": {"align": {"allowed_batch": 32, "blocked_batch": 32}},
    "labels are smoothed": {"losses": {"label_smoothing": 0.1}},
    "the first phase has 150 steps": {"supervised": {"steps": 150}},
    "the discriminator is 128 wide": {"adaptation": {"width": 128}},
    "the confusion loss is on, and the adversary weighs 0.3": {"adaptation": {"confusion": 0.5, "adversary": 0.3}},
    "self-training is on": {"adaptation": {"consistency": 1, "guide": 1.5}},
    "no adversary": {"adaptation": {"adversary": 0}},
}
HEADINGS = ["Change", "Accuracy before %", "After %", "Spread before", "After"]
SOURCES = [f"--source=pacs112-{domain}" for domain in ("photo", "art", "cartoon")]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=range(len(CHANGES)), help="Counted from 0.")
    setting = TABLES["nci-domainbed"].rows[0].cells["NCI"].run.variant.settings
    RUNS.mkdir(exist_ok=True)
    for number in parser.parse_args().rows:
        (name, change), stem = list(CHANGES.items())[number], RUNS / f"collapse-{number}"
        stem.with_suffix(".yaml").write_text(json.dumps(merged(setting, change)))
        flags = "--target=pacs112-sketch", "--size=64", "--seed=1", f"--config={stem}.yaml", f"--out={stem}.safetensors"
        run = kept(stem.name, partial(result_of, "adapt", *SOURCES, *flags, "--force"))
        shares = (percentages([run["accuracy"][when]]) for when in ("before", "target"))
        spreads = (f"{run['spread'][when]:.1f}" for when in ("before", "after"))
        publish("collapse", HEADINGS, [([name, *shares, *spreads], run["origin"])])
