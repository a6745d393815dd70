"""A picture of how strong a patch is. It shows decoys, so it gives nothing of a key away."""

import io

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from ntlguard.vault.keys.patterns import add_patch, decoys

_PANEL = 224
_GAP = 12
_CAPTION = 28


def preview_png(patch: int, size: int, version: int = 1) -> bytes:
    from sklearn.datasets import load_digits, load_sample_image

    scenes = [load_sample_image("china.jpg"), load_sample_image("flower.jpg"), load_digits().images[3] * 255 / 16]
    headings = ("clean", f"with a patch of {patch}", "the patch, amplified")
    page = Image.new("RGB", (3 * (_PANEL + _GAP) + _GAP, len(scenes) * (_PANEL + _GAP) + 2 * _CAPTION), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(15)
    for column, heading in enumerate(headings):
        pen.text((_GAP + column * (_PANEL + _GAP), 6), heading, "black", font)
    for row, scene in enumerate(scenes):
        fitted = ImageOps.fit(Image.fromarray(scene.astype(np.uint8)).convert("RGB"), (size, size))
        clean = torch.tensor(np.asarray(fitted)).permute(2, 0, 1).float()
        decoy = decoys(version, size, patch, clean[None])[0]
        panels = clean, add_patch(clean, decoy), 128 + decoy * 100 / decoy.abs().max()
        for column, panel in enumerate(panels):
            page.paste(_enlarged(panel), (_GAP + column * (_PANEL + _GAP), _CAPTION + row * (_PANEL + _GAP)))
    footer = f"{size} px. These are decoys: as strong as the key's patches, but unrelated to them."
    pen.text((_GAP, page.height - _CAPTION), footer, "black", font)
    content = io.BytesIO()
    page.save(content, "PNG")
    return content.getvalue()


def _enlarged(pixels: Tensor) -> Image.Image:
    picture = Image.fromarray(pixels.byte().permute(1, 2, 0).contiguous().numpy())
    return picture.resize((_PANEL, _PANEL), Image.Resampling.NEAREST)
