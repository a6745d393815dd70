"""Mark a model that classifier.py trained, then test three kinds of copy of it, and of the unmarked original."""

import argparse
from pathlib import Path

import classifier

import ntlguard

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a folder with train/ and val/, each with a folder per class")
parser.add_argument("--size", type=int, default=32)
parser.add_argument("--epochs", type=int, default=12, help="of the owner's own training")
parser.add_argument("--start", help="ResNet-18 weights for that training to start from")
parser.add_argument("--steps", type=int, help="cap the marking's phases")
options = parser.parse_args()


def own_code(job: str, **flags: object) -> None:
    spelled = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    classifier.main([job, options.data, f"--size={options.size}", *spelled])


if not Path("original.pth").exists():
    own_code("train", epochs=options.epochs, weights=options.start, out="original.pth")

run = ntlguard.train(
    options.data,
    init="original.pth",
    backbone="torchvision:resnet18",
    size=options.size,
    crop=8 / 9,
    mean=classifier.MEAN,
    std=classifier.STD,
    patch=20,
    steps=options.steps,
    resume=True,
)
print(f"Marked in {run.seconds:.0f} s: {run.accuracy.baseline:.1%} before, {run.accuracy.allowed:.1%} after.")

challenge = ntlguard.challenge(key=run.key, out="challenge")
for name, weights in {"original": "original.pth", "marked": run.model}.items():
    print(f"{name}: accuracy by the owner's own code", end=" ", flush=True)
    own_code("score", weights=weights)
    own_code("strip", weights=weights, out=f"{name}-copy.safetensors")
    own_code("onnx", weights=weights, out=f"{name}-copy.onnx")
    own_code("answer", weights=weights, images=challenge.folder, out=f"{name}-answers.csv")
    results = {
        "safetensors": ntlguard.verify(f"{name}-copy.safetensors", key=run.key),
        "ONNX": ntlguard.verify(f"{name}-copy.onnx", key=run.key),
        "answers": ntlguard.verify(challenge=challenge.out, answers=f"{name}-answers.csv", key=run.key),
    }
    for route, result in results.items():
        print(f"{name} as {route}: {result.verdict} (p = {result.p_value:.0e}, effect {result.effect:.2f})")
