"""Another library's preprocessing, found by running it. Each image processor reads its settings in its own way."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import get_args

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.framing import Interpolation
from ntlguard.core.limits import MAX_SIZE, MIN_CROP, MIN_SIZE
from ntlguard.core.progress import note
from ntlguard.data.framing import fit
from ntlguard.models.description import ModelOverrides, as_triple

_RAMP = 256
# Mean differences of pixels, out of 255. Rounding between two passes of a filter stays under the first.
_SAME, _UNUSABLE = 1, 10


def measured_preprocessing(transform: Callable[[Image.Image], Tensor], *, grey: bool, origin: str) -> ModelOverrides:
    """`transform` gives the network's input for one picture, which is `grey` or RGB."""

    def run(picture: NDArray[np.uint8]) -> Tensor:
        return transform(Image.fromarray(picture).convert("L" if grey else "RGB")).double()

    colours = (0, 0, 0), (255, 255, 255), (255, 0, 0)
    black, white, red = (
        run(np.full((_RAMP, _RAMP, 3), colour, np.uint8)).mean((1, 2), keepdim=True) for colour in colours
    )
    is_bgr = not grey and bool(((red - black) / (white - black))[-1] > 0.5)

    def pixels(picture: NDArray[np.uint8]) -> Tensor:
        return (255 * (run(picture) - black) / (white - black))[0]

    ramp = np.tile(np.arange(_RAMP, dtype=np.uint8), (_RAMP, 1))
    down, across = pixels(ramp.T.copy()).mean(1), pixels(ramp).mean(0)
    shape = len(down), len(across)
    if not all(MIN_SIZE <= side <= MAX_SIZE for side in shape):
        raise InputError(f"{origin}: it takes {shape[0]} x {shape[1]} px images.", f"Use {MIN_SIZE} to {MAX_SIZE} px.")
    # A ramp is steeper the less it was enlarged, whatever was cropped afterwards.
    sides = [
        round(_RAMP / np.polyfit(np.arange(len(length))[2:-2], length[2:-2].numpy(), 1)[0]) for length in (down, across)
    ]
    std, mean = (
        values.flatten().flip(0) if is_bgr else values.flatten()
        for values in (1 / (white - black), black / (black - white))
    )
    known = ModelOverrides(
        size=shape[0] if shape[0] == shape[1] else shape,
        mean=as_triple([round(channel, 5) + 0.0 for channel in mean.tolist()]),
        std=as_triple([float(f"{channel:.5g}") for channel in std.tolist()]),
        mode="L" if grey else "BGR" if is_bgr else "RGB",
    )
    # Of several shapes, so that some leave an odd margin.
    pictures = [
        np.random.default_rng(0).integers(0, 256, (47, width, 1), np.uint8).repeat(3, 2) for width in range(61, 68)
    ]
    theirs = list(map(pixels, pictures))

    def error(guess: ModelOverrides) -> float:
        ours = (torch.from_numpy(fit(picture, guess.preprocessing())[..., 0]) for picture in pictures)
        return max(float((one - other).abs().mean()) for one, other in zip(ours, theirs, strict=True))

    def crop(more: int) -> tuple[float, float]:
        return max(MIN_CROP, shape[0] / max(sides[0] + more, shape[0])), max(
            MIN_CROP, shape[1] / max(sides[1] + more, shape[1])
        )

    choices = product((0, -1, 1), (False, True), (False, True), get_args(Interpolation))
    guesses = [
        replace(known, crop=crop(more), keep_aspect=keep, round_down=down, interpolation=name)
        for more, keep, down, name in choices
    ]
    errors = list(map(error, guesses))
    if min(errors) > _SAME:
        note(
            f"{'Warning: ' * (min(errors) > _UNUSABLE)}{origin} prepares images in a way that is matched only roughly."
        )
    return guesses[errors.index(min(errors))]
