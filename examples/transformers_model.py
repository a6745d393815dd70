"""Mark a transformers classifier, and serve the result with transformers alone.

Give a Hub id or a folder, and then images of its domain. Without them, a tiny ViT is trained on scikit-learn's digits.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_digits

import ntlguard


def tiny_vit() -> tuple[str, str]:
    digits = load_digits()
    pictures = [Image.fromarray(np.uint8(it * 255 / 16)).convert("RGB") for it in digits.images[:600]]
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    sizes = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    names = {number: f"digit {number}" for number in range(10)}
    torch.manual_seed(0)
    model = transformers.ViTForImageClassification(
        transformers.ViTConfig(image_size=16, patch_size=8, id2label=names, **sizes)
    )
    images, labels = processor(pictures, return_tensors="pt").pixel_values, torch.tensor(digits.target)
    optimiser = torch.optim.AdamW(model.parameters(), 0.002)
    for batch in torch.randint(len(images), (150, 64)):
        optimiser.zero_grad()
        model(images[batch], labels=labels[batch]).loss.backward()
        optimiser.step()
    model.save_pretrained("original")
    processor.save_pretrained("original")
    Path("images").mkdir(exist_ok=True)
    for number, picture in enumerate(pictures):
        picture.save(f"images/{number}.png")
    return "original", "images"


original, data = sys.argv[1:] or tiny_vit()
made = ntlguard.mark(original, data=data, out="mine")

image = next(file for file in sorted(Path(data).rglob("*")) if file.suffix.lower() in (".jpg", ".jpeg", ".png"))
label = transformers.pipeline("image-classification", str(made.model))(str(image))[0]["label"]
verdicts = (ntlguard.verify(model, key=made.key).verdict for model in (made.model, original))
print("The pipeline reads {}. The result is {}, and the original {}".format(label, *verdicts))
