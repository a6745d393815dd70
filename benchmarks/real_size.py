"""`train --init MODEL --patch 20` at 224 px: its cost in plain fine-tuning steps, its accuracy and its verdicts."""

import argparse
import math
import shutil
import time
from functools import partial
from pathlib import Path

import torch
from common import RUNS, kept, result_of
from results import publish
from subjects import CPU, accuracy, photographs, published
from torch import nn
from torch.nn import functional as F

import ntlguard
from ntlguard.data.augment.filters import compressed
from ntlguard.data.framing import framed, middle
from ntlguard.data.geometry import resize
from ntlguard.data.lookup import load_data
from ntlguard.data.pictures import find_pictures, read_pictures
from ntlguard.data.pixels import Labelled, prepare
from ntlguard.evidence.base import Evidence
from ntlguard.evidence.patches.detect import LOOKS, score_answers
from ntlguard.evidence.patches.queries import query_suspect
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import ModelOverrides
from ntlguard.models.evaluation import outputs, predictor
from ntlguard.models.file import serialise
from ntlguard.models.load import load_model
from ntlguard.models.runtime import tune_process
from ntlguard.training.protections.filters import behind
from ntlguard.vault.keys.key import read_key
from ntlguard.vault.keys.patterns import apply_in_turn, marks

HEADINGS = [
    "Model and data",
    "Seconds",
    "In plain steps",
    "Peak GB",
    "Took",
    "Accuracy before %",
    "After %",
    "PSNR, dB",
]
HANDLINGS = {
    "As it is": lambda images: images,
    "JPEG 75": partial(compressed, 75),
    "Resized to 256 and cropped": lambda images: middle(resize(images, 256), 224, 224),
}
VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"


def load(path: Path) -> Classifier:
    return load_model(path, ModelOverrides(), lambda: list(map(str, range(1000)))).to(memory_format=torch.channels_last)


def resnet() -> tuple[Path, Path, Labelled]:
    """It is marked on every other class's photograph, with its label, and judged on the rest."""
    start, half = published("timm/resnet18.a1_in1k"), RUNS / "imagenet-every-other"
    pictures = find_pictures(photographs("imagenet-sample"))
    for number, picture in list(enumerate(pictures))[::2]:
        (half / str(number)).mkdir(parents=True, exist_ok=True)
        shutil.copy(picture.file, half / str(number))
    return (
        start,
        half,
        Labelled(read_pictures(pictures[1::2], load(start).spec.preprocessing), torch.arange(1, 1000, 2)),
    )


def vit() -> tuple[Path, Path, Labelled]:
    """The owner's model is the published one, with a head that is fitted to the training images."""
    from sklearn.linear_model import LogisticRegression

    folder, start, model = photographs("ants-bees"), RUNS / "vit-ants-bees.safetensors", load(published(f"timm/{VIT}"))
    data = framed(load_data(folder, "data"), model.spec.preprocessing)
    if not start.exists():
        train = prepare(data.train, 224)
        fitted = LogisticRegression(C=0.1, max_iter=500).fit(outputs(model.embed, train.images, CPU), train.labels)
        model.network.head = nn.Linear(model.network.head.in_features, 2)
        halves = torch.tensor([[-0.5], [0.5]])
        model.network.head.load_state_dict(
            {"weight": halves * torch.tensor(fitted.coef_), "bias": halves[:, 0] * torch.tensor(fitted.intercept_)}
        )
        start.write_bytes(serialise(Classifier(model.network, model.spec.model_copy(update={"classes": data.classes}))))
    return start, folder, prepare(data.test, 224)


def plain_step(model: Classifier, images: torch.Tensor) -> float:
    """The quickest of three, of 32 images through all layers with AdamW."""
    optimiser, seconds = torch.optim.AdamW(model.train().requires_grad_().parameters(), 1e-5), []
    for _ in range(3):
        started = time.perf_counter()
        optimiser.zero_grad()
        F.cross_entropy(model(images[:32].float()), torch.zeros(32, dtype=torch.long)).backward()
        optimiser.step()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def verdict(found: Evidence) -> str:
    return f"{'`owned`' if found.proves else '**not owned**'}, p = {found.p_value:.0e}"


ROWS = {"resnet": ("ResNet-18, ImageNet", resnet), "vit": ("ViT-Tiny, ants and bees", vit)}


def measure(row: str) -> None:
    title, (start, data, unseen) = ROWS[row][0], ROWS[row][1]()
    flags = f"--source={data}", f"--init={start}", "--patch=20", f"--out={RUNS}/large-{row}.safetensors", "--force"
    run = kept(f"large-{row}", lambda: result_of("train", *flags) | {"step": plain_step(load(start), unseen.images)})
    key, model, few = read_key(Path(run["key"])), load(Path(run["model"])), unseen.images[:64].float()
    psnr = 10 * math.log10(255**2 / float((apply_in_turn(few, marks(key)) - few).square().mean()))
    cost = f"{run['wall_seconds']:.0f}", f"{run['wall_seconds'] / run['step']:.0f}", f"{run['peak_gb']:.1f}"
    shares = (f"{100 * accuracy(it, unseen):.1f}" for it in (load(start), model))
    cells = [title, *cost, "yes" if run["took"] else "**no**", *shares, f"{psnr:.1f}"]
    publish("real-size", HEADINGS, [(cells, run["origin"])])
    # The first look of a test of a paid service.
    probes, answer = unseen.images[:: len(unseen) // LOOKS[0]][: LOOKS[0]], predictor(model, key.size, CPU)
    found = (
        score_answers(query_suspect(behind(answer, it), key, probes)).among(len(LOOKS)) for it in HANDLINGS.values()
    )
    publish("real-size-verdicts", [HEADINGS[0], *HANDLINGS], [([title, *map(verdict, found)], run["origin"])])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    tune_process()
    with ntlguard.quiet():
        for name in parser.parse_args().rows:
            measure(name)
