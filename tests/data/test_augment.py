import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_image

from ntlguard.data.augment.handling import noise_like, on_share
from ntlguard.data.augment.jpeg import jpeg
from ntlguard.data.geometry import resize, shift

PHOTO = Image.fromarray(load_sample_image("china.jpg")).resize((64, 64))


def as_batch(picture):
    return torch.tensor(np.asarray(picture)).permute(2, 0, 1)[None].float()


@pytest.mark.parametrize("size", [24, 48, 100])
def test_resizing_matches_pillow(size):
    expected = as_batch(PHOTO.resize((size, size), Image.Resampling.BICUBIC))
    assert (resize(as_batch(PHOTO), size) - expected).abs().mean() < 0.3


@pytest.mark.parametrize("quality", [40, 60, 75, 90])
@pytest.mark.parametrize("size", [32, 40])
def test_jpeg_loses_what_pillow_loses(quality, size):
    picture, file = PHOTO.resize((size, size)), io.BytesIO()
    picture.save(file, "JPEG", quality=quality)
    original, expected = as_batch(picture), as_batch(Image.open(file))
    found = jpeg(original, torch.tensor([quality]))
    assert (found - expected).abs().mean() < 0.4 * (original - expected).abs().mean()


@given(st.integers(-3, 3), st.integers(-3, 3))
def test_a_shift_moves_pixels_and_repeats_the_edge(down, right):
    images = torch.arange(2 * 3 * 5 * 6.0).view(2, 3, 5, 6)
    padded = np.pad(images[1], ((0, 0), (3, 3), (3, 3)), "edge")
    moved = shift(images, torch.tensor([[0, 0], [down, right]]))
    assert torch.equal(moved[0], images[0])
    assert np.array_equal(moved[1], padded[:, 3 - down : 8 - down, 3 - right : 9 - right])


@given(st.integers(0, 10))
def test_an_operation_reaches_its_share_of_a_batch(tenths):
    assert on_share(torch.zeros(20, 1, 1, 1), tenths / 10, lambda chosen: chosen + 1).sum() == 2 * tenths


@pytest.mark.parametrize(
    "arrange",
    [lambda it: it, lambda it: it.permute(0, 3, 1, 2), lambda it: it[:, ::2], lambda it: it[:1].expand_as(it)],
)
def test_noise_fills_every_place_in_any_layout(arrange):
    torch.manual_seed(0)
    values = arrange(torch.zeros(8, 32, 32, 3))
    noise = noise_like(values)
    assert noise.shape == values.shape
    assert len(noise.unique()) > 0.99 * noise.numel()
    assert (float(noise.mean()), float(noise.std())) == pytest.approx((0, 1), abs=0.03)
