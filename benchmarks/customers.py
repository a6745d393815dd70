"""`issue`: what copies cost, and who is named when they leak, alone or combined."""

import argparse
import copy
import logging
import random
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import safetensors.torch
import torch
from common import result_of
from mark_files import as_onnx
from results import here, publish
from subjects import CPU, SUBJECTS, TITLES, Service, Subject, finetuned
from torch import Tensor

import ntlguard
from ntlguard.data.pixels import Labelled
from ntlguard.formats.tensors import tensors_of
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import outputs
from ntlguard.vault.folder import Vault

ISSUING = ["Copies", "Seconds a copy", "Peak GB"]
COST = ["Model", "Marked", "Copies", "Unseen images", "Answers changed %: the mean", "The worst copy"]
THOUSAND = ["The leaker", "Verdict", "Named", "z", "Seconds"]
COLLUSION = [
    "Model",
    "They take",
    "AdamW at",
    "Colluders",
    "Trials",
    "Owned",
    "One or more named",
    "All named",
    "Innocents named",
    "Lowest best z",
]
SERVICES = ["Model", "The service gives", "Leakers", "Owned", "Named alone", "Most queries", "The marked model names"]
COMBINED: dict[str, Callable[[Tensor], Tensor]] = {
    "the mean": lambda stack: stack.mean(0),
    "the median": lambda stack: (stack.median(0).values - (-stack).median(0).values) / 2,
    "the mid-range": lambda stack: (stack.amin(0) + stack.amax(0)) / 2,
    "a random splice": lambda stack: stack.gather(0, torch.randint(len(stack), (1, *stack.shape[1:])))[0],
}


class Vendor:
    """With a private folder of its own, and so an empty ledger."""

    def __init__(self, subject: Subject, folder: Path, budget: float | None = 0.005) -> None:
        made = subject.marked(budget)
        self.subject, self.folder = subject, Path(tempfile.mkdtemp(dir=folder))
        shutil.copytree(made.model.parent, self.folder, dirs_exist_ok=True)
        self.model, self.out = self.folder / made.model.name, self.folder / "copies"
        self.key = Vault(self.model).key

    def listed(self, numbers: Iterable[int]) -> Path:
        (file := self.folder / "customers.csv").write_text("name\n" + "".join(f"Customer {it}\n" for it in numbers))
        return file

    def sell(self, count: int) -> None:
        """The files are deleted, since the same name gives the same copy again."""
        for start in range(0, count, 50):
            ntlguard.issue(self.model, customers=self.listed(range(start, min(count, start + 50))), out=self.out)
            shutil.rmtree(self.out)

    def copy_of(self, number: int) -> Classifier:
        model = self.subject.load(ntlguard.issue(self.model, to=f"Customer {number}", out=self.out).copies[0].file)
        shutil.rmtree(self.out)
        return model

    def published(self, model: Classifier) -> Path:
        safetensors.torch.save_file(tensors_of(model.network), file := self.folder / "leaked.safetensors")
        return file


def issuing(folder: Path) -> None:
    for count in (10, 100):
        vendor = Vendor(SUBJECTS["resnet18"], folder)
        run = result_of("issue", str(vendor.model), f"--customers={vendor.listed(range(count))}", f"--out={vendor.out}")
        shutil.rmtree(vendor.out)
        publish("issuing", ISSUING, [([count, f"{run['wall_seconds'] / count:.2f}", f"{run['peak_gb']:.2f}"], here())])


def cost(folder: Path, names: Iterable[str]) -> None:
    for subject in map(SUBJECTS.__getitem__, names):
        images, original = subject.splits[1].images[:2000], subject.load(subject.original)
        before = outputs(original, images, CPU).argmax(1)
        for budget, count in ((0.005, 100 if subject.is_compact else 20), (None, 20)):
            vendor = Vendor(subject, folder, budget)
            shares = torch.stack(
                [(outputs(vendor.copy_of(it), images, CPU).argmax(1) != before).float().mean() for it in range(count)]
            )
            cells = [TITLES[subject.name], "with data" if budget else "without", count, f"{len(images):,}"]
            publish(
                "copies-cost",
                COST,
                [([*cells, f"{100 * shares.mean():.2f}", f"{100 * shares.max():.2f}"], here())],
                key=2,
            )


def thousand(folder: Path) -> None:
    vendor = Vendor(subject := SUBJECTS["resnet18"], folder)
    vendor.sell(1000)
    thefts: dict[str, Callable[[Classifier], Path]] = {
        "fine-tunes with AdamW at 0.001": lambda it: vendor.published(finetuned(it, subject.splits[0], 30, 1e-3)),
        "fine-tunes with AdamW at 0.01": lambda it: vendor.published(finetuned(it, subject.splits[0], 30, 1e-2)),
        "exports to ONNX, fused and in 8 bits": lambda it: as_onnx(subject, it, vendor.folder)[0],
    }
    for name, theft in thefts.items():
        leaker = random.randrange(1000)
        found = result_of("verify", str(theft(vendor.copy_of(leaker))), f"--key={vendor.key}")
        named = [it["customer"] for it in found["leaked_by"]]
        who = "the leaker, alone" if named == [f"Customer {leaker}"] else f"**{', '.join(named) or 'nobody'}**"
        z = f"{found['leaked_by'][0]['z']:,.1f}" if named else ""
        publish("leaks", THOUSAND, [([name, f"`{found['verdict']}`", who, z, f"{found['wall_seconds']:.0f}"], here())])


def collusion(folder: Path, name: str, rate: float, sizes: list[int], ways: Iterable[str] = COMBINED) -> None:
    vendor = Vendor(subject := SUBJECTS[name], folder)
    vendor.sell(100)
    own, steps = subject.splits[0], 400 if subject.is_compact else 30
    own = Labelled(own.images[:800], own.labels[:800])
    for way in ways:
        owned = some = everybody = innocents = 0
        best = []
        for size in sizes:
            numbers = random.sample(range(100), size)
            copies = list(map(vendor.copy_of, numbers))
            model, states = copy.deepcopy(copies[0]), [it.network.state_dict() for it in copies]
            model.network.load_state_dict(
                {it: COMBINED[way](torch.stack([one[it] for one in states]).float()) for it in states[0]}
            )
            found = ntlguard.verify(
                vendor.published(finetuned(model, own, steps, rate)), key=vendor.key, evidence="weights"
            )
            named, guilty = {it.customer for it in found.leaked_by}, {f"Customer {it}" for it in numbers}
            owned, some = owned + (found.verdict == "owned"), some + bool(named & guilty)
            everybody, innocents = everybody + (named >= guilty), innocents + len(named - guilty)
            best += [found.leaked_by[0].z] if named else []
        span = " to ".join(map(str, sorted({min(sizes), max(sizes)})))
        cells = [TITLES[name], way, f"{rate:g}", span, len(sizes), owned, some, everybody, innocents]
        publish("collusion", COLLUSION, [([*cells, f"{min(best):.1f}" if best else ""], here())], key=3)


def top_three(logits: Tensor) -> tuple[Tensor, Tensor]:
    shares, places = logits.softmax(1).topk(3)
    return shares.round(decimals=4), places


def services(folder: Path, names: Iterable[str]) -> None:
    for subject in map(SUBJECTS.__getitem__, names):
        vendor, count = Vendor(subject, folder), 10 if subject.is_compact else 2
        vendor.sell(100)
        for gives, after in {
            "all probabilities": lambda it: it.softmax(1),
            "its top three, to 4 places": top_three,
        }.items():

            def asked(model: Classifier, after: Callable = after, key: Path = vendor.key) -> ntlguard.VerifyResult:
                return ntlguard.verify(Service(model, after), key=key, evidence="scores", max_queries=5000)

            found = {f"Customer {it}": asked(vendor.copy_of(it)) for it in random.sample(range(100), count)}
            owned = sum(it.verdict == "owned" for it in found.values())
            alone = sum([leak.customer for leak in it.leaked_by] == [name] for name, it in found.items())
            most, master = max(it.asked for it in found.values()), asked(subject.load(vendor.model))
            cells = [TITLES[subject.name], gives, count, owned, alone, f"{most:,}", len(master.leaked_by) or "nobody"]
            publish("leaking-services", SERVICES, [(cells, here())], key=2)


ROWS: dict[str, Callable[[Path], None]] = {
    "issuing": issuing,
    "cost": lambda folder: cost(folder, ("mnist", "svhn")),
    "cost-resnet": lambda folder: cost(folder, ("resnet18",)),
    "thousand": thousand,
    "collusion": lambda folder: collusion(folder, "svhn", 1e-3, [2, 3, 4, 5] * 5),
    "collusion-harder": lambda folder: [collusion(folder, "svhn", it, [5] * 5, ["the mean"]) for it in (3e-3, 1e-2)],
    "collusion-resnet": lambda folder: collusion(folder, "resnet18", 1e-3, [5]),
    "services": lambda folder: services(folder, ("mnist", "svhn")),
    "services-resnet": lambda folder: services(folder, ("resnet18",)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    logging.disable(logging.WARNING)
    with ntlguard.quiet(), warnings.catch_warnings(action="ignore"):
        for row in parser.parse_args().rows:
            random.seed(0)
            torch.manual_seed(0)
            with tempfile.TemporaryDirectory() as scratch:
                ROWS[row](Path(scratch))
