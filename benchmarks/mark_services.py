"""A thief serves a marked model, or a student of it, and keeps the file."""

import argparse
from collections.abc import Iterator

import torch
from results import here, publish
from subjects import SUBJECTS, TITLES, Service, Subject, distilled, finding
from torch import Tensor, nn

import ntlguard
from ntlguard.core.framing import Framing
from ntlguard.data.framing import frame

HEADINGS = ["Model", "Budget", "The thief serves", "Points lost", "Verdict", "z", "Queries"]
STUDENT_STEPS = 2000


def top_three(logits: Tensor) -> Tensor:
    shares = logits.softmax(1)
    return torch.where(shares >= shares.topk(3).values[:, -1:], shares, 0).round(decimals=4)


class Cropping(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.framing = Framing(size=size, resize=round(size / 0.875))

    def forward(self, pixels: Tensor) -> Tensor:
        return frame(pixels, self.framing)


def services(subject: Subject) -> Iterator[tuple[float, str, Service, float, int]]:
    """The budget, the words, the service, the accuracy that it loses, and the queries that it gets."""
    model = subject.load(subject.marked(0.005).model)
    size, order = model.spec.preprocessing.size, torch.randperm(len(model.spec.classes))
    yield 0.005, "a copy's logits", Service(model), 0, 500
    yield 0.005, "its probabilities, in another order", Service(model, lambda it: it.softmax(1)[:, order]), 0, 500
    yield 0.005, "its top three, to four places", Service(model, top_three), 0, 500
    cropping = nn.Sequential(Cropping(size), model)
    lost = subject.accuracy(model) - subject.accuracy(cropping)
    yield 0.005, "its logits, behind a centre crop of 0.875", Service(cropping), lost, 500
    for budget, temperatures in ((0.02, (4, 2, 1, None)), (0.005, (4,))) if subject.is_compact else ():
        teacher = subject.load(subject.marked(budget).model)
        for temperature in temperatures:
            student = distilled(teacher, subject.splits[0].images, temperature, STUDENT_STEPS)
            words = f"a student, at temperature {temperature}" if temperature else "a student of its labels alone"
            yield budget, words, Service(student), subject.accuracy(teacher) - subject.accuracy(student), 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    for name in parser.parse_args().rows:
        torch.manual_seed(0)
        for budget, words, service, lost, queries in services(SUBJECTS[name]):
            found = ntlguard.verify(
                service, key=SUBJECTS[name].marked(budget).key, max_queries=queries, evidence="scores"
            )
            cells = [TITLES[name], budget, words, f"{100 * lost:z.1f}", *finding(found, "scores"), f"{found.asked:,}"]
            publish("mark-services", HEADINGS, [(cells, here())], key=3)


if __name__ == "__main__":
    with ntlguard.quiet():
        main()
