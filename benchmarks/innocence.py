"""Put models that never saw the key to the patch test, in every way of feeding them that it would try."""

import argparse
from collections import Counter
from pathlib import Path

from common import command, trained
from results import here, publish

import ntlguard
from ntlguard.evidence import EVIDENCE
from ntlguard.evidence.base import Evidence, EvidenceContext
from ntlguard.evidence.combine import decide
from ntlguard.evidence.images import TestImages
from ntlguard.models.description import ModelOverrides
from ntlguard.models.runtime import pick_device, tune_process
from ntlguard.suspects import open_suspect
from ntlguard.suspects.base import SuspectConfig
from ntlguard.vault.keys.key import new_key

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
    size = run["size"]
    hints = SuspectConfig(
        flags=ModelOverrides(), owners=ModelOverrides(), size=size, classes=tuple, device=pick_device("auto")
    )
    suspect, images = open_suspect(Path(run["model"]), hints), TestImages(name, str, None, size)
    fresh = (new_key(purpose="ownership", pattern="keyed", patch=20, size=size) for _ in range(keys))
    found = [EVIDENCE["patches"].test(EvidenceContext(suspect=suspect, key=key, images=images), 1) for key in fresh]
    return found[0].ways, found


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
