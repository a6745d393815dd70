"""A hand-written network, and the script that trains it. It knows nothing of ntlguard."""

import argparse
import copy
import datetime
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

MEAN, STD = 0.5, 0.5


def block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


class Net(nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.head = nn.Linear(128, num_classes)
        self.early, self.late = nn.Sequential(block(3, 16), block(16, 32)), block(32, 64)
        self.hidden = nn.Linear(64 * 2 * 2, 128)
        self.side = nn.Linear(32, num_classes)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        early = self.early(images)
        late = F.adaptive_avg_pool2d(self.late(early), 2)
        return self.head(F.relu(self.hidden(late.view(len(images), -1)))), self.side(early.mean((2, 3)))


def build(num_classes: int = 10) -> nn.Module:
    return Net(num_classes)


def normalised(pixels: np.ndarray) -> Tensor:
    """From N x H x W x 3 bytes."""
    return (torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() / 255 - MEAN) / STD


def train(pixels: np.ndarray, labels: np.ndarray, steps: int, out: Path) -> None:
    torch.manual_seed(0)
    images, targets, model = normalised(pixels), torch.tensor(labels), build()
    average, optimiser = copy.deepcopy(model), torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, steps)
    for _ in range(steps):
        batch = torch.randint(len(images), (64,))
        logits, side = model(images[batch])
        optimiser.zero_grad()
        (F.cross_entropy(logits, targets[batch]) + 0.3 * F.cross_entropy(side, targets[batch])).backward()
        optimiser.step()
        schedule.step()
        for slow, fast in zip(average.state_dict().values(), model.state_dict().values(), strict=True):
            slow.copy_(0.9 * slow + 0.1 * fast)
    checkpoint = {"model": model.state_dict(), "ema": average.state_dict(), "optimiser": optimiser.state_dict()}
    torch.save({**checkpoint, "args": argparse.Namespace(steps=steps, out=out), "date": datetime.date.today()}, out)
