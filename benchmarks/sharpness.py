"""`train --target` on PACS at 112 px, whose domains were all reduced alike. Does a change of sharpness undo it?"""

import argparse
from functools import partial
from pathlib import Path

from common import RUNS, kept, percentages, result_of
from results import publish
from subjects import CPU, photographs

import ntlguard
from ntlguard.data.augment import filters
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.models.evaluation import predictor
from ntlguard.models.load import load_model
from ntlguard.models.metrics import Predictions
from ntlguard.models.runtime import tune_process
from ntlguard.training.protections.filters import behind

PAIRS = ("photo-sketch", "cartoon-photo", "art-cartoon")
CHANGES = {
    "Halved": filters.halved,
    "Blurred by 1/64": partial(filters.blurred, 0.5),
    "By 1/32": partial(filters.blurred, 1),
    "Sharpened": partial(filters.sharpened, 3),
}
HEADINGS = ["Source", "Target", "Seconds", "Source %", "Baseline %", "Target %", *CHANGES]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", nargs="+", default=PAIRS, help="Such as photo-art.")
    tune_process()
    for pair in parser.parse_args().pairs:
        source, target = (photographs(f"pacs112-{it}") for it in pair.split("-"))
        flags = f"--source={source}", f"--target={target}", "--size=112", f"--out={RUNS}/{pair}.safetensors", "--force"
        run = kept(pair, partial(result_of, "train", *flags))
        model = load_model(Path(run["model"]))
        with ntlguard.quiet():
            test = prepare(framed(load_data(target, "data"), model.spec.preprocessing).test, 112)
        after = [Predictions.of(behind(predictor(model, 112, CPU), it), test).accuracy for it in CHANGES.values()]
        shares = [*(run["accuracy"][it] for it in ("allowed", "baseline", "blocked")), *after]
        cells = [*pair.split("-"), f"{run['wall_seconds']:.0f}", *(percentages([it]) for it in shares)]
        publish("sharpness", HEADINGS, [(cells, run["origin"])], key=2)
