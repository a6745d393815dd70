"""An owner's own code: a ResNet-18 in plain PyTorch. It knows nothing of ntlguard."""

import argparse
import csv
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

MEAN, STD = (0.49, 0.48, 0.45), (0.25, 0.24, 0.26)


def preprocessing(size: int, *, training: bool = False) -> transforms.Compose:
    varied = [transforms.RandomCrop(size), transforms.RandomHorizontalFlip()]
    crop = varied if training else [transforms.CenterCrop(size)]
    normalise = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return transforms.Compose([transforms.Resize(size * 9 // 8), *crop, *normalise])


def load(options: argparse.Namespace) -> tuple[nn.Module, list[str]]:
    classes = datasets.ImageFolder(options.data / "train").classes
    model = models.resnet18(num_classes=len(classes))
    pickled = options.weights.suffix == ".pth"
    weights = torch.load(options.weights)["state_dict"] if pickled else load_file(options.weights)
    model.load_state_dict(weights, strict=True)
    return model.eval(), classes


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    images = datasets.ImageFolder(options.data / "train", preprocessing(options.size, training=True))
    batches = DataLoader(images, 64, shuffle=True, drop_last=True)
    model = models.resnet18(num_classes=len(images.classes))
    if options.weights:
        body = {name: tensor for name, tensor in load_file(options.weights).items() if not name.startswith("fc.")}
        model.load_state_dict(body, strict=False)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.002, total_steps=options.epochs * len(batches))
    for _ in range(options.epochs):
        for batch, labels in batches:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(batch), labels).backward()
            optimiser.step()
            schedule.step()
    torch.save({"epoch": options.epochs, "state_dict": model.state_dict()}, options.out)


@torch.no_grad()
def score(options: argparse.Namespace) -> None:
    model, images = load(options)[0], datasets.ImageFolder(options.data / "val", preprocessing(options.size))
    print(sum(int((model(batch).argmax(1) == labels).sum()) for batch, labels in DataLoader(images, 64)) / len(images))


@torch.no_grad()
def answer(options: argparse.Namespace) -> None:
    """Label a folder of files, as an API would."""
    (model, classes), transform = load(options), preprocessing(options.size)
    files = sorted(options.images.iterdir())
    with options.out.open("w", newline="", encoding="utf-8") as out:
        rows = csv.writer(out)
        rows.writerow(["file", "label"])
        for start in range(0, len(files), 64):
            some = files[start : start + 64]
            labels = model(torch.stack([transform(Image.open(file).convert("RGB")) for file in some])).argmax(1)
            rows.writerows((file.name, classes[label]) for file, label in zip(some, labels, strict=True))


def strip(options: argparse.Namespace) -> None:
    """The tensors, and no metadata."""
    save_file(load(options)[0].state_dict(), options.out)


class Served(nn.Module):
    """Takes N x H x W x 3 pixels from 0 to 255, and resizes, crops and normalises them itself."""

    def __init__(self, model: nn.Module, size: int) -> None:
        super().__init__()
        self.model, self.size = model, size

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        side = self.size * 9 // 8
        images = nn.functional.interpolate(pixels.permute(0, 3, 1, 2) / 255, side, mode="bilinear")
        images = transforms.functional.center_crop(images, self.size)
        return self.model((images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1))


def onnx(options: argparse.Namespace) -> None:
    side = options.size * 3 // 2
    served = Served(load(options)[0], options.size).eval()
    torch.onnx.export(served, (torch.zeros(8, side, side, 3),), options.out, dynamo=True, verbose=False)


def main(arguments: list[str] | None = None) -> None:
    jobs = {job.__name__: job for job in (train, score, answer, strip, onnx)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data", type=Path, help="a folder with train/ and val/")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--weights", type=Path, help="the model; for train, optional weights to start from")
    parser.add_argument("--images", type=Path, help="for answer")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args(arguments)
    jobs[options.job](options)


if __name__ == "__main__":
    main()
