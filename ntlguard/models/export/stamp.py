"""A lock's stamp, for a licensee who has no ntlguard. It opens the model, so it is as secret as the key."""

import io
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.core.results.commands import ExportCheck
from ntlguard.models.classifier import Classifier, Normalise
from ntlguard.models.export.check import TOLERANCE, check_images
from ntlguard.models.export.onnx import graph_of, require_exporter
from ntlguard.vault.keys.patterns import add_patch

STAMP = "stamp"


class _Stamping(nn.Module):
    """From N x H x W x 3 bytes to the input of the model's own graph."""

    patch: Tensor

    def __init__(self, classifier: Classifier, patch: Tensor) -> None:
        super().__init__()
        self.normalise = Normalise(classifier.spec.preprocessing)
        self.register_buffer("patch", patch)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.normalise(add_patch(pixels.permute(0, 3, 1, 2).float(), self.patch))


def stamp_targets(place: Path) -> list[Path]:
    # This also keeps --force away from keys and data sets.
    if place.suffix.lower() not in (".onnx", ".npy"):
        raise InputError(f"--out {place}: a stamp is a graph or an array.", "Give a name that ends in .onnx or .npy.")
    return [place]


def stamp_file(classifier: Classifier, patch: Tensor, place: Path) -> tuple[bytes, ExportCheck]:
    """Its bytes, once ONNX Runtime or NumPy alone has stamped some images with them as ntlguard does."""
    images = check_images(classifier.spec.preprocessing.shape)
    pixels = images.byte().permute(0, 2, 3, 1).contiguous()
    if place.suffix.lower() == ".npy":
        np.save(array := io.BytesIO(), patch.permute(1, 2, 0).contiguous().numpy())
        content = array.getvalue()
        stamped = np.clip(np.floor(pixels.numpy() + np.load(io.BytesIO(content)) + 0.5), 0, 255)
        inputs = Normalise(classifier.spec.preprocessing)(torch.tensor(stamped).permute(0, 3, 1, 2))
    else:
        require_exporter(f"--out {place}")
        import onnxruntime

        content = graph_of(_Stamping(classifier, patch).eval(), pixels[:2], "pixels", "images").SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        inputs = torch.tensor(session.run(None, {"pixels": pixels.numpy()})[0])
    with torch.no_grad():
        expected, logits = classifier(add_patch(images, patch)), classifier.wiring.by_class(classifier.network, inputs)
    difference = float((logits - expected).abs().max())
    if not difference <= TOLERANCE * max(1.0, float(expected.abs().max())):
        raise InputError(
            f"--out {place}: this stamp would change the logits by up to {difference:.2g}. Nothing was written.",
            "Try the other suffix, or use 'ntlguard stamp'.",
        )
    same = int((logits.argmax(1) == expected.argmax(1)).sum())
    return content, ExportCheck(images=len(images), same_labels=same, largest_difference=difference)
