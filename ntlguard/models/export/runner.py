"""A script that runs an export as a customer would: from the export alone, with ntlguard out of reach.

Arguments: the format, the export's folder, and a folder with images.npy (N x H x W x 3), where answers.npz is written.
"""

import json
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Answers = tuple[list[NDArray[np.float32]], list[str]]


def run_onnx(folder: Path, batches: list[NDArray[np.uint8]]) -> Answers:
    import onnxruntime

    session = onnxruntime.InferenceSession((folder / "model.onnx").read_bytes(), providers=["CPUExecutionProvider"])
    spec = json.loads(session.get_modelmeta().custom_metadata_map["ntlguard"])
    size, mean, std = (spec["preprocessing"][name] for name in ("size", "mean", "std"))
    edge = round(((spec["preprocessing"].get("resize") or size) - size) / 2)
    crops = [batch[:, edge : edge + size, edge : edge + size] for batch in batches]
    inputs = [((batch / 255 - mean) / std).transpose(0, 3, 1, 2).astype(np.float32) for batch in crops]
    return [session.run(["logits"], {"images": batch})[0] for batch in inputs], spec["classes"]


def run_timm(folder: Path, batches: list[NDArray[np.uint8]]) -> Answers:
    import timm
    import torch
    from PIL import Image

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        inputs = [torch.stack([transform(Image.fromarray(image)) for image in batch]) for batch in batches]
        return [model(batch).numpy() for batch in inputs], model.pretrained_cfg["label_names"]


def main(kind: str, export: str, scratch: str) -> None:
    sys.modules["ntlguard"] = None  # type: ignore[assignment]  # Any import of it now fails.
    images = np.load(Path(scratch, "images.npy"))
    # Two sizes of batch, and neither is the one that was traced.
    logits, classes = {"onnx": run_onnx, "timm": run_timm}[kind](Path(export), [images[:1], images[1:]])
    np.savez(Path(scratch, "answers.npz"), logits=np.concatenate(logits), classes=json.dumps(classes))


if __name__ == "__main__":
    main(*sys.argv[1:])
