"""What `mark --data` costs a detector and an embedder on images that it never saw, counted by their own library."""

import argparse
import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from results import here, publish
from subjects import photographs
from torchvision.ops import box_iou

import ntlguard

HEADINGS = ["Model", "Budget %", "Strength", "Unseen answers", "Changed %", "In a customer's copy %", "z"]
# The repository, the side, and how many images mark it and judge it.
MODELS = {"detector": ("facebook/detr-resnet-50", 256, 200, 400), "embedder": ("facebook/dinov2-small", 112, 500, 897)}


@torch.no_grad()
def answers(folder: Path, kind: str, files: list[Path], side: int) -> list:
    processor, size = transformers.AutoImageProcessor.from_pretrained(folder), {"height": side, "width": side}
    automatic = transformers.AutoModelForObjectDetection if kind == "detector" else transformers.AutoModel
    model, found = automatic.from_pretrained(folder), []
    for start in range(0, len(files), 8):
        images = [Image.open(file).convert("RGB") for file in files[start : start + 8]]
        outputs = model(**processor(images, size=size, do_center_crop=False, return_tensors="pt"))
        found += processor.post_process_object_detection(outputs, 0.25) if kind == "detector" else outputs.pooler_output
    if kind == "detector":
        return found
    unit = torch.nn.functional.normalize(torch.stack(found))
    return (unit @ unit.T).fill_diagonal_(-1).argmax(1).tolist()


def changes(kind: str, before: list, after: list) -> tuple[int, int]:
    """Return how many answers changed, and how many there were."""
    if kind == "embedder":
        return sum(old != new for old, new in zip(before, after, strict=True)), len(before)
    changed = 0
    for old, new in zip(before, after, strict=True):
        same = (box_iou(old["boxes"], new["boxes"]) >= 0.5) & (old["labels"][:, None] == new["labels"])
        changed += int((~same.any(0)).sum() + (~same.any(1)).sum())
    return changed, sum(len(old["boxes"]) for old in before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=MODELS)
    parser.add_argument("--budget", type=float, default=0.005)
    options = parser.parse_args()
    sample, more = (
        sorted(path for path in photographs(name).rglob("*.*")) for name in ("imagenet-sample", "ants-bees")
    )
    for kind in options.kinds:
        repository, side, marking, judging = MODELS[kind]
        original, unseen = (
            Path(snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"])),
            sample[1::2] + more,
        )
        with tempfile.TemporaryDirectory() as scratch:
            (data := Path(scratch, "photos")).mkdir()
            for file in sample[::2][:marking]:
                shutil.copy(file, data / f"{file.parent.name}{file.suffix}")
            made = ntlguard.mark(original, data=data, size=side, budget=options.budget, out=Path(scratch, "marked"))
            print(made.model_dump_json())
            copy = ntlguard.issue(made.model, to="Acme", out=Path(scratch, "copies")).copies[0].file
            before, *after = (answers(folder, kind, unseen[:judging], side) for folder in (original, made.model, copy))
            counts = [changes(kind, before, own) for own in after]
            cells = [
                f"`{repository}`, {side} px",
                f"{100 * options.budget:g}",
                f"{made.strengths['weights']:.2g}",
                f"{counts[0][1]:,} {made.answers}",
                *(f"{100 * changed / total:.2f}" for changed, total in counts),
                f"{ntlguard.verify(copy, key=made.key).evidence[0].z:,.0f}",
            ]
        publish("task-cost", HEADINGS, [(cells, here())], key=2)


if __name__ == "__main__":
    main()
