"""Table 9's operations against Pillow's, and the pool that draws from them."""

import math
from typing import get_args

import numpy as np
import pytest
import torch
from builders import settings_of
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from sklearn.datasets import load_sample_image

from ntlguard.core.config.settings import Pool, StyleOperation
from ntlguard.data.augment.pool import OPERATIONS, StylePool
from ntlguard.data.geometry import quantise
from ntlguard.data.lookup import load_data
from ntlguard.training.protections.restyled import LEAST_CHANGE, RestyledSampler, change
from ntlguard.training.protections.samplers import BatchSampler

SIDE = 48
FILL = (128, 128, 128)
PHOTOS = [ImageOps.fit(Image.fromarray(load_sample_image(name)), (SIDE, SIDE)) for name in ("china.jpg", "flower.jpg")]
PICTURES = [*PHOTOS, ImageEnhance.Contrast(PHOTOS[0]).enhance(0.3), Image.new("RGB", (SIDE, SIDE), (9, 90, 200))]


def tensor(pictures):
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).float()


def blended(operation):
    return lambda picture, share: Image.blend(picture, operation(picture), share)


def enhanced(kind):
    return lambda picture, factor: kind(picture).enhance(factor)


def affine(matrix):
    return lambda picture, amount: picture.transform(picture.size, Image.AFFINE, matrix(amount), fillcolor=FILL)


PILLOW = {
    "autocontrast": blended(ImageOps.autocontrast),
    "brightness": enhanced(ImageEnhance.Brightness),
    "color": enhanced(ImageEnhance.Color),
    "contrast": enhanced(ImageEnhance.Contrast),
    "equalize": blended(ImageOps.equalize),
    "invert": blended(ImageOps.invert),
    "posterize": lambda picture, bits: ImageOps.posterize(picture, int(bits)),
    "sharpness": enhanced(ImageEnhance.Sharpness),
    "solarize": lambda picture, threshold: ImageOps.solarize(picture, math.ceil(threshold)),
    "rotate": lambda picture, degrees: picture.rotate(degrees, fillcolor=FILL),
    "shear_x": affine(lambda slope: (1, slope, -slope * SIDE / 2, 0, 1, 0)),
    "shear_y": affine(lambda slope: (1, 0, 0, slope, 1, -slope * SIDE / 2)),
    "translate_x": affine(lambda share: (1, 0, share * SIDE, 0, 1, 0)),
    "translate_y": affine(lambda share: (1, 0, 0, 0, 1, share * SIDE)),
}


@pytest.mark.parametrize("name", PILLOW)
def test_an_operation_gives_pillows_pixels(name):
    operation, generator = OPERATIONS[name], torch.Generator().manual_seed(0)
    for low, high in filter(None, (operation.span, operation.other_span)):
        pictures = PICTURES * 4
        amounts = low + (high - low) * torch.rand(len(pictures), generator=generator)
        ours = quantise(operation.apply(tensor(pictures), amounts))
        error = (ours - tensor([PILLOW[name](*pair) for pair in zip(pictures, amounts.tolist(), strict=True)])).abs()
        if name.startswith(("rotate", "shear", "translate")):
            assert (error > 0).float().mean() < 0.002  # A sample on a pixel's very edge may fall either way.
        elif name in ("posterize", "solarize"):
            assert error.max() == 0
        else:
            # Pillow truncates, and rounds the image that it extrapolates from.
            assert error.max() <= 1 + math.ceil(abs(high - 1) / 2 + 0.01)


def test_cutout_is_a_grey_square_as_pillow_pastes_it():
    sides = [12, 17, 24]
    cut = OPERATIONS["cutout"].apply(tensor(PICTURES[3:] * 3), torch.tensor(sides) / SIDE)
    for image, side in zip(cut, sides, strict=True):
        top, left = (image[0] == 128).nonzero()[0].tolist()
        expected = PICTURES[3].copy()
        expected.paste(FILL, (left, top, left + side, top + side))
        assert torch.equal(image, tensor([expected])[0])
        assert (image[0] == 128).sum() == side**2


def test_blur_and_greyscale_follow_pillow():
    blurred = OPERATIONS["blur"].apply(tensor(PHOTOS), torch.tensor([1.0, 1.0]))
    expected = tensor([photo.filter(ImageFilter.GaussianBlur(SIDE / 32)) for photo in PHOTOS])
    assert (blurred - expected)[..., 5:-5, 5:-5].abs().mean() < 0.5
    grey = tensor([photo.convert("L").convert("RGB") for photo in PHOTOS])
    assert (OPERATIONS["greyscale"](tensor(PHOTOS)) - grey).abs().max() <= 1


def test_paper_uses_table_9_alone_and_every_name_is_an_operation():
    pool = settings_of("source-only", "natural", recipe="paper").pool
    assert (sorted(pool.operations), pool.size, pool.stacked) == (sorted([*PILLOW, "cutout"]), 10, 0)
    assert sorted(get_args(StyleOperation)) == sorted(OPERATIONS)


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_changes_a_photograph_and_stays_on_its_device(name):
    torch.manual_seed(0)
    images = tensor(PICTURES[2:3])
    assert change(images, OPERATIONS[name](images)) > 0.5
    # A meta tensor has no values, so this fails if the operation reads one back or mixes devices.
    assert OPERATIONS[name](images.to("meta")).shape == images.shape


@settings(max_examples=20)
@given(st.integers(1, 60), st.integers(16, 40), st.sampled_from([0, 1, 128, 255]), st.integers(0, 2**31))
def test_the_pool_gives_valid_pixels_and_leaves_its_input(count, side, brightest, seed):
    torch.manual_seed(seed)
    images = torch.randint(brightest + 1, (count, 3, side, side)).float()
    before = images.clone()
    restyled = StylePool(Pool(operations=list(OPERATIONS), size=None, stacked=0.5, spare=0.0))(images)
    assert restyled.shape == images.shape
    assert torch.equal(restyled, restyled.round().clamp(0, 255))
    assert torch.equal(images, before)


def test_each_image_gets_a_fresh_draw_and_keeps_its_place():
    torch.manual_seed(0)
    pool = StylePool(Pool(operations=["greyscale", "invert"], size=None, stacked=0.0, spare=0.0))
    images = torch.arange(60.0)[:, None, None, None].expand(-1, 3, 16, 16)
    first, second = (pool(images)[:, 0, 0, 0] == torch.arange(60) for _ in range(2))
    assert 15 < first.sum() < 45
    assert 15 < (first != second).sum() < 45


def test_the_seed_picks_the_members():
    def members(seed):
        torch.manual_seed(seed)
        return StylePool(Pool(operations=list(PILLOW), size=5, stacked=0.0, spare=0.0)).members

    assert len(set(members(1))) == 5
    assert members(1) == members(1) != members(2)


def test_images_that_were_left_as_they_were_are_replaced():
    torch.manual_seed(0)
    pool = {"operations": ["greyscale", "invert", "invert", "invert"], "stacked": 0, "spare": 0.5}
    chosen = settings_of("source-only", pool=pool)
    feed = RestyledSampler(BatchSampler(load_data("digits", "").train, chosen, torch.device("cpu")), chosen)
    images, labels = feed.take(700)
    assert len(images) == len(labels) == 700
    assert (images[:, 0, 0, 0] > 100 * LEAST_CHANGE).float().mean() > 0.99
