"""How many answers `mark` changes on images that it did not see."""

import argparse

import torch
from results import here, publish
from subjects import CPU, SUBJECTS, TITLES, Subject, photographs

import ntlguard
from ntlguard.data.pictures import find_pictures, read_pictures
from ntlguard.models.evaluation import outputs

HEADINGS = ["Model", "Budget", "Evidence", "Unseen images", "Answers changed %", "Seconds"]


def measure(subject: Subject) -> None:
    original, images = subject.load(subject.original), subject.splits[1].images
    if not subject.is_compact:
        more = read_pictures(find_pictures(photographs("ants-bees")), original.spec.preprocessing)
        images = torch.cat([images, more])
    before = outputs(original, images, CPU).argmax(1)
    for budget in (None, 0.005, 0.02)[: 2 + subject.is_compact]:
        made = subject.marked(budget)
        changed = (outputs(subject.load(made.model), images, CPU).argmax(1) != before).float().mean()
        cells = [TITLES[subject.name], budget or "no data", ", ".join(made.evidence), f"{len(images):,}"]
        publish("mark-cost", HEADINGS, [([*cells, f"{100 * changed:.2f}", f"{made.seconds:.0f}"], here())], key=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    for name in parser.parse_args().rows:
        measure(SUBJECTS[name])


if __name__ == "__main__":
    with ntlguard.quiet():
        main()
