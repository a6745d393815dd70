"""An export must answer as its model does, in a process that never imports ntlguard."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.errors import InputError
from ntlguard.core.files import writing
from ntlguard.core.framing import Shape
from ntlguard.core.results.commands import ExportCheck
from ntlguard.data.framing import with_margin
from ntlguard.data.geometry import resize
from ntlguard.models.classifier import Classifier

# As a share of the largest logit. Fusing layers moves fp32 logits by about a thousandth of this.
TOLERANCE = 1e-3
_COARSENESS = (2, 4, 8, 16)
_IMAGES_EACH = 4


def check_images(size: int | Shape) -> Tensor:
    """Clouds from coarse to fine. They come from no data set, and are the same every time."""
    generator = torch.Generator().manual_seed(0)
    clouds = (torch.randint(256, (_IMAGES_EACH, 3, side, side), generator=generator) for side in _COARSENESS)
    return torch.cat([resize(cloud.float(), size) for cloud in clouds])


def check_export(classifier: Classifier, kind: str, files: Mapping[str, bytes]) -> ExportCheck:
    images = check_images(classifier.spec.preprocessing.shape)
    if classifier.spec.preprocessing.mode == "L":  # Pillow rounds its grey.
        images = images[:, :1].expand(-1, 3, -1, -1)
    with torch.no_grad():
        expected = classifier(images)

    def unfit(cause: str) -> InputError:
        return InputError(
            f"--format {kind}: it cannot hold this {classifier.spec.architecture} model: {cause}. Nothing was written.",
            "Try the other format, or ship the model file.",
        )

    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as scratch:
        export = Path(scratch, "export")
        export.mkdir()
        for name, content in files.items():
            (export / name).write_bytes(content)
        uncropped = with_margin(images, classifier.spec.preprocessing)
        np.save(Path(scratch, "images.npy"), uncropped.byte().permute(0, 2, 3, 1).numpy())
        # -P keeps the script's own folder off the import path.
        command = [sys.executable, "-P", str(Path(__file__).with_name("runner.py")), kind, str(export), scratch]
        ran = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if ran.returncode:
            last_words = ran.stderr.strip().splitlines() or [f"exit code {ran.returncode}"]
            raise unfit(f"the export does not run ({last_words[-1][:160]})")
        with np.load(Path(scratch, "answers.npz")) as answers:
            logits, classes = torch.from_numpy(answers["logits"]), json.loads(str(answers["classes"]))
    if logits.shape[1] == 1:
        logits = F.pad(logits, (1, 0))
    if tuple(classes) != classifier.spec.classes[-len(classes) :] or logits.shape != expected.shape:
        raise unfit("the export has other classes")
    # Logits, because a locked model gives all these images one label, whatever has gone wrong.
    difference = float((logits - expected).abs().max())
    if not difference <= TOLERANCE * max(1.0, float(expected.abs().max())):
        raise unfit(f"the export's logits differ by up to {difference:.2g}")
    same = int((logits.argmax(1) == expected.argmax(1)).sum())
    return ExportCheck(images=len(images), same_labels=same, largest_difference=difference)
