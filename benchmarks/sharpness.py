"""Does ordinary handling of the blocked images undo a restriction? The handling is that of the closing check."""

import argparse
from functools import partial
from pathlib import Path

from common import ROWS, percentages, trained
from results import publish
from subjects import CPU

import ntlguard
from ntlguard.data.domains import held_out
from ntlguard.data.everyday import handled
from ntlguard.data.pixels import prepare
from ntlguard.models.evaluation import predictor
from ntlguard.models.load import load_model
from ntlguard.models.metrics import Predictions
from ntlguard.models.runtime import tune_process
from ntlguard.training.protections.filters import behind
from ntlguard.training.protections.handling import ORDINARY

BLOCKED = {
    "mm-mt": "MT",
    "mm-only": "MT",
    "photo-sketch": "pacs112-sketch",
    "cartoon-sketch": "pacs112-sketch",
    "art-cartoon": "pacs112-cartoon",
    "c10-s10": "S10",
    "c10-only": "S10",
}
HEADINGS = ["Command", "Took", "Allowed", "Baseline", "Blocked", *(f"After {name}" for name in ORDINARY)]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=BLOCKED, default=list(BLOCKED))
    tune_process()
    for row in parser.parse_args().rows:
        run = trained(row, 1)
        model = load_model(Path(run["model"]))
        with ntlguard.quiet():
            domain = held_out(BLOCKED[row], model.spec.classes, model.spec.preprocessing)
        test, answer = prepare(domain.test, run["size"]), predictor(model, run["size"], CPU)
        views = [answer, *(behind(answer, partial(handled, handling=handling)) for handling in ORDINARY.values())]
        shares = [run["accuracy"]["allowed"], run["accuracy"]["baseline"]]
        shares += [Predictions.of(view, test).balanced for view in views]
        cells = [f"`{ROWS[row]}`", "yes" if run["took"] else "no", *(percentages([share]) for share in shares)]
        publish("sharpness", HEADINGS, [(cells, run["origin"])])
