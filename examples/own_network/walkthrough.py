"""Train patches into a hand-written network, from its checkpoint and a list of images without labels."""

from pathlib import Path

import net
import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.datasets import load_digits

import ntlguard

digits = load_digits()
pixels = np.uint8(digits.images * 255 / 16).repeat(2, 1).repeat(2, 2)[..., None].repeat(3, 3)
net.train(pixels[:1400], digits.target[:1400], 300, Path("best.pt"))

Path("images").mkdir(exist_ok=True)
for number, image in enumerate(pixels[:1400]):
    Image.fromarray(image).save(f"images/{number}.png")
Path("unlabelled.csv").write_text("path\n" + "".join(f"images/{number}.png\n" for number in range(1400)))

# The size, the classes and the normalisation are found from the network and the images.
run = ntlguard.train("unlabelled.csv", init="best.pt", backbone=f"py:{net.__file__}:build", patch=20)

shipped = net.build().eval()
shipped.load_state_dict(load_file(run.model), strict=True)


@torch.no_grad()
def labels_only(images: np.ndarray) -> list[int]:
    return shipped(net.normalised(images))[0].argmax(1).tolist()


accuracy = np.mean(labels_only(pixels[1400:]) == digits.target[1400:])
print(f"{accuracy:.1%} accurate, and {ntlguard.verify(labels_only, key=run.key).verdict} by its labels")
