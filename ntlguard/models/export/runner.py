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
    steps = spec["preprocessing"]
    height, width, mean, std = steps["size"], steps.get("width", steps["size"]), steps["mean"], steps["std"]
    margins = batches[0].shape[1] - height, batches[0].shape[2] - width
    top, left = (margin // 2 if steps.get("round_down") else round(margin / 2) for margin in margins)
    channels = {"RGB": [0, 1, 2], "BGR": [2, 1, 0], "L": [0]}[steps.get("mode", "RGB")]
    crops = [batch[:, top : top + height, left : left + width] for batch in batches]
    inputs = [((batch / 255 - mean) / std).transpose(0, 3, 1, 2)[:, channels].astype(np.float32) for batch in crops]
    return [session.run(["logits"], {"images": batch})[0] for batch in inputs], spec["classes"]


def run_transformers(folder: Path, batches: list[NDArray[np.uint8]]) -> Answers:
    import torch
    import transformers
    from PIL import Image

    pipeline = transformers.pipeline("image-classification", str(folder), device="cpu")
    model, mode = pipeline.model, "L" if getattr(pipeline.model.config, "num_channels", 3) == 1 else "RGB"
    pictures = ([Image.fromarray(image).convert(mode) for image in batch] for batch in batches)
    with torch.no_grad():
        logits = [
            model(**pipeline.image_processor(images=picture, return_tensors="pt")).logits.numpy()
            for picture in pictures
        ]
    return logits, list(model.config.id2label.values())


def run_timm(folder: Path, batches: list[NDArray[np.uint8]]) -> Answers:
    import timm
    import torch
    from PIL import Image

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    transform, mode = timm.data.create_transform(**config), "L" if config["input_size"][0] == 1 else "RGB"
    with torch.no_grad():
        inputs = [
            torch.stack([transform(Image.fromarray(image).convert(mode)) for image in batch]) for batch in batches
        ]
        return [model(batch).numpy() for batch in inputs], model.pretrained_cfg["label_names"]


def main(kind: str, export: str, scratch: str) -> None:
    sys.modules["ntlguard"] = None  # type: ignore[assignment]  # Any import of it now fails.
    images = np.load(Path(scratch, "images.npy"))
    # Two sizes of batch, and neither is the one that was traced.
    run = {"onnx": run_onnx, "timm": run_timm, "transformers": run_transformers}[kind]
    logits, classes = run(Path(export), [images[:1], images[1:]])
    np.savez(Path(scratch, "answers.npz"), logits=np.concatenate(logits), classes=json.dumps(classes))


if __name__ == "__main__":
    main(*sys.argv[1:])
