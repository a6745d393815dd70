"""`train --init` on hand-written networks, with a list of images and no labels. Then the result behind a service."""

import argparse
import json
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import RUNS, kept, result_of
from PIL import Image
from results import here, publish
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

import ntlguard
from ntlguard.data.lookup import load_data

EXAMPLES = Path(ntlguard.__file__).parent.parent / "examples"
sys.path[:0] = [str(EXAMPLES), str(EXAMPLES / "own_network")]
import net  # noqa: E402
import web_service  # noqa: E402

IMAGES, STEPS = 8000, 1500
TRAINING = ["Network", "Images", "Accuracy before", "After", "Took", "Verdict by labels", "The original", "Minutes"]
SERVICES = ["Network", "The service gives", "Of", "Verdict", "By", "Requests"]


class LeNet(nn.Module):
    """One channel, a fixed size, no BatchNorm, and a log-softmax at its end."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 16, 5), nn.Conv2d(16, 32, 5)
        self.hidden, self.last = nn.Linear(32 * 4 * 4, 128), nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        maps = F.max_pool2d(F.relu(self.second(F.max_pool2d(F.relu(self.first(images)), 2))), 2)
        return self.last(F.relu(self.hidden(maps.view(-1, 32 * 4 * 4)))).log_softmax(1)


@dataclass(frozen=True)
class Row:
    network: str
    data: str
    classes: int = 10
    """How many of them the list of images holds."""

    @property
    def name(self) -> str:
        return f"own-{self.network}-{self.data}-{self.classes}"

    @property
    def backbone(self) -> str:
        return f"py:{__file__}:LeNet" if self.network == "LeNet" else f"py:{net.__file__}:build"

    @cached_property
    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        data = load_data(self.data, "--data")
        parts = data.train.sample(IMAGES), data.test
        return [(np.broadcast_to(it.images, (*it.images.shape[:3], 3)).copy(), it.labels) for it in parts]

    def built(self, weights: dict[str, Tensor]) -> nn.Module:
        model = LeNet() if self.network == "LeNet" else net.build()
        model.load_state_dict(weights, strict=True)
        return model.eval()

    def logits(self, model: nn.Module, pixels: np.ndarray) -> Tensor:
        """As the owner's own code would get them."""
        if self.network == "LeNet":
            return model(torch.tensor(np.stack([Image.fromarray(it).convert("L") for it in pixels]))[:, None] / 255)
        return model(net.normalised(pixels))[0]

    @cached_property
    def checkpoint(self) -> Path:
        file, (pixels, labels) = RUNS / f"own-{self.network}-{self.data}.pt", self.splits[0]
        if not file.exists() and self.network == "LeNet":
            torch.manual_seed(0)
            model = LeNet()
            optimiser = torch.optim.Adam(model.parameters(), 0.002)
            for batch in torch.randint(len(pixels), (STEPS, 64)).numpy():
                optimiser.zero_grad()
                F.nll_loss(self.logits(model, pixels[batch]), torch.tensor(labels[batch])).backward()
                optimiser.step()
            torch.save({"model": model.state_dict()}, file)
        elif not file.exists():
            net.train(pixels, labels, STEPS, file)
        return file

    @cached_property
    def run(self) -> dict[str, Any]:
        def work() -> dict[str, Any]:
            folder, (pixels, labels) = RUNS / self.name, self.splits[0]
            folder.mkdir(exist_ok=True)
            numbers = np.flatnonzero(labels < self.classes)
            for number in numbers:
                Image.fromarray(pixels[number]).save(folder / f"{number}.png")
            (folder / "unlabelled.csv").write_text("path\n" + "".join(f"{number}.png\n" for number in numbers))
            flags = ["--init", self.checkpoint, "--backbone", self.backbone, "--source", folder / "unlabelled.csv"]
            return result_of("train", *map(str, flags), "--patch=20", f"--out={folder}.safetensors", "--force")

        return kept(self.name, work)

    def models(self) -> dict[str, nn.Module]:
        original = torch.load(self.checkpoint, weights_only=False)["model"]
        return {"a copy": self.built(load_file(self.run["model"])), "the original": self.built(original)}


ROWS = {
    "mnist": Row("Net", "mnist"),
    "svhn": Row("Net", "svhn"),
    "cifar": Row("Net", "cifar10"),
    "lenet": Row("LeNet", "mnist"),
    "half": Row("Net", "mnist", 5),
}


def training(row: Row) -> None:
    (pixels, labels), accuracies, verdicts = row.splits[1], [], []
    for model in row.models().values():
        with torch.no_grad():
            answers = np.concatenate([row.logits(model, it).argmax(1) for it in np.array_split(pixels, 20)])
        accuracies.append(f"{np.mean(answers == labels):.2%}")
        found = ntlguard.verify(lambda images, it=model: row.logits(it, images).argmax(1), key=row.run["key"])
        verdicts.append(f"`{found.verdict}`")
    images = row.data.upper() + (f", {row.classes} of its 10 classes" if row.classes < 10 else "")
    cells = [row.network, images, *reversed(accuracies), "yes" if row.run["took"] else "**no**", *verdicts]
    publish("own-network", TRAINING, [([*cells, f"{row.run['wall_seconds'] / 60:.1f}"], row.run["origin"])], key=2)


def services(row: Row) -> None:
    title = f"{row.network}, {row.data.upper()}"
    for whose, model in row.models().items():

        @torch.no_grad()
        def shares(image: Image.Image, it: nn.Module = model) -> Tensor:
            return row.logits(it, np.asarray(image.convert("RGB").resize(row.splits[1][0].shape[1:3]))[None])[
                0
            ].softmax(0)

        def top_three(image: Image.Image) -> object:
            return [
                {"label": str(int(place)), "score": round(float(it), 4)}
                for it, place in zip(*shares(image).topk(3), strict=True)
            ]

        for gives, answer in {"its top three": top_three, "labels": lambda it: int(shares(it).argmax())}.items():
            with web_service.serving(answer) as address:
                found = ntlguard.verify(address, key=row.run["key"])
            by = ", ".join(it.kind for it in found.evidence if it.verdict == "owned")
            cells = [title, gives, whose, f"`{found.verdict}`", by, f"{found.requests:,}"]
            publish("services", SERVICES, [(cells, here())], key=3)
        if whose == "a copy":
            killed(row, title, top_three)


def killed(row: Row, title: str, answer: Any) -> None:
    """The program is killed while it waits for its 150th answer, and is then started again."""
    answered: Counter[bytes] = Counter()

    def counting(image: Image.Image) -> object:
        nonlocal first
        if first and answered.total() == 149:
            first.send_signal(signal.SIGKILL)
            first = None
        else:
            answered[image.tobytes()] += 1
        return answer(image)

    with web_service.serving(counting) as address:
        command = [sys.executable, "-m", "ntlguard", "verify", address, "--key", row.run["key"], "--json"]
        first = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        first.wait()
        found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    again = f"{found['requests']:,} after the kill; {answered.total() - len(answered)} answered twice"
    cells = [title, "its top three", "a copy, with `kill -9` at 150", f"`{found['verdict']}`", "", again]
    publish("services", SERVICES, [(cells, here())], key=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--no-services", action="store_true")
    options = parser.parse_args()
    with ntlguard.quiet():
        for name in options.rows:
            training(ROWS[name])
            if ROWS[name].classes == 10 and not options.no_services:
                services(ROWS[name])
