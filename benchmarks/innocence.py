"""Put models that never saw the key to `verify`'s test, in every way of feeding them that it would try."""

import argparse
from collections import Counter
from pathlib import Path

from common import command, trained
from results import here, publish

import ntlguard
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.keys.key import new_key
from ntlguard.models.description import Description
from ntlguard.models.diagnosis import SAMPLE_IMAGES
from ntlguard.ownership.evidence.base import Case, Evidence
from ntlguard.ownership.evidence.combine import decide, gather_evidence
from ntlguard.ownership.feeding import plausible_formats
from ntlguard.ownership.queries import PROBES
from ntlguard.ownership.suspects import open_suspect
from ntlguard.ownership.suspects.base import Hints
from ntlguard.runtime import pick_device, tune_process

LEVELS = (0.01, 0.05, 0.25, 0.5)
# Row, data, and fresh keys. A ResNet takes several times as long to query.
SUSPECTS = {
    "mnist-plain": ("mnist", 40),
    "mnist-keyed": ("mnist", 60),
    "cifar-plain": ("cifar10", 10),
    "cifar-keyed": ("cifar10", 10),
}


def trials(row: str) -> tuple[int, list[Evidence]]:
    """The number of ways, and each key's evidence. The keys are fresh, so the p-values are independent."""
    (name, keys), run = SUSPECTS[row], trained(row, 1)
    data, size = load_data(name, "data"), run["size"]
    hints = Hints(flags=Description(), owners=Description(), size=size, classes=tuple, device=pick_device("auto"))
    suspect = open_suspect(Path(run["model"]), hints)
    ways = plausible_formats(suspect, prepare(data.train.round_robin(SAMPLE_IMAGES), size), data.classes)
    probes = prepare(data.test.round_robin(PROBES), size).images
    fresh = (new_key(purpose="ownership", pattern="keyed", patch=20, size=size) for _ in range(keys))
    return len(ways), [gather_evidence(Case(suspect=suspect, key=key, probes=probes), ways)[0] for key in fresh]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=SUSPECTS, default=list(SUSPECTS))
    headings = ["Suspect", "Keys", "Ways", "`owned`", "`inconclusive`", "Smallest p", *(f"p <= {it}" for it in LEVELS)]
    for row in parser.parse_args().rows:
        ways, found = trials(row)
        verdicts = Counter(decide(evidence, does_the_task=True)[0] for evidence in found)
        values = [evidence.p_value for evidence in found]
        shares = (f"{sum(p <= level for p in values) / len(values):.2f}" for level in LEVELS)
        counts = len(found), ways, verdicts["owned"], verdicts["inconclusive"]
        publish("innocence", headings, [([command(row), *counts, f"{min(values):.2g}", *shares], here())])


if __name__ == "__main__":
    tune_process()
    with ntlguard.quiet():
        main()
