"""The NCI paper's Table 3."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import ntlguard
from ntlguard.core.config.settings import Alignment, Settings
from ntlguard.research.segmentation import mcubes, stand_in
from ntlguard.research.segmentation.experiment import SceneStreams, Segmenting, mean_iou
from ntlguard.research.segmentation.unet import UNet


@pytest.fixture
def folder(monkeypatch):
    monkeypatch.setattr(stand_in, "SCENES", {"train": 3, "test": 2})
    monkeypatch.setenv("NTLGUARD_DATA", str(Path("data").absolute()))
    return stand_in.write_stand_in(Path("data/multimodal_dataset"))


def test_each_modality_is_read_at_its_own_scale_and_the_unmatched_margin_is_cut(folder):
    def halves(margin, rest, dtype):
        return np.where(np.arange(1224) < 192, margin, rest).astype(dtype)[None].repeat(8, 0)

    Image.fromarray(np.dstack([halves(0, it, np.uint8) for it in (10, 20, 30)])).save(folder / "polL_color/test_0.png")
    Image.fromarray(halves(0, 257 * 40, np.uint16)).save(folder / "NIR_warped/test_0.png")
    Image.fromarray(halves(3, 19, np.uint8)).save(folder / "GT/test_0.png")
    for name, value in (("aolp_sin", -1), ("aolp_cos", 1), ("dolp", 0.2)):
        np.save(folder / f"polL_{name}/test_0.npy", halves(0, value, np.float64))
    (folder / "list_folder/test.txt").write_bytes("test_0\r\n\r\n".encode("utf-8-sig"))
    scenes = mcubes.read_scenes(mcubes.find_mcubes(), "test", 4)
    assert scenes.pixels[0].flatten(2).unique(dim=2)[..., 0].tolist() == [[10, 20, 30], [0, 255, 0], [51] * 3, [40] * 3]
    assert scenes.labels.unique().tolist() == [19]


def test_a_missing_file_skips_the_row_and_is_named(folder):
    (folder / "polL_dolp/test_1.npy").unlink()
    result = ntlguard.reproduce("nci-table-3", row="MCubeS")
    assert (result.ran, "test_1.npy: no such file" in result.skipped[0].remedy) == (0, True)


@pytest.mark.parametrize(
    ("file", "words"), [("polL_dolp/train_0.npy", "cannot be read"), ("GT/train_0.png", "numbers")]
)
def test_a_spoilt_file_is_named(folder, file, words):
    Image.new("L", (57, 48), 77).save(folder / file, "PNG")
    with pytest.raises(ntlguard.InputError, match=f"{Path(file).name}.*{words}"):
        mcubes.read_scenes(folder, "train", 16)


def test_the_mean_iou_leaves_out_unlabelled_pixels_and_absent_materials():
    answers, labels = torch.tensor([0, 0, 1, 7, 1]), torch.tensor([0, 1, 1, 1, mcubes.UNLABELLED])
    assert mean_iou(answers, labels) == pytest.approx((1 / 2 + 1 / 3) / 2)


def test_the_adversary_moves_the_network_alone_and_the_discriminators_loss_only_that(folder):
    scenes, objective = mcubes.read_scenes(folder, "train", 16), Segmenting(UNet(3, mcubes.CLASSES), Alignment())
    batch = SceneStreams(scenes, "NIR", True, torch.device("cpu")).draw(Settings().ingredient, 0, 1)
    assert all((image == scenes.pixels[:, 3]).all((1, 2, 3)).any() for image in batch.allowed)
    losses, weights = objective(replace(batch, elapsed=1)), [next(it.parameters()) for it in objective.children()]
    for name, moved in (("adversary", [True, False]), ("discriminator", [False, True])):
        slopes = torch.autograd.grad(losses[name], weights, retain_graph=True, materialize_grads=True)
        assert [bool(slope.any()) for slope in slopes] == moved


@pytest.mark.slow
def test_the_table_is_filled_from_the_stand_in(folder):
    result = ntlguard.reproduce("nci 3", row="stand-in", steps=1)
    real, generated = (row.cells for row in result.tables[0].rows)
    assert (result.ran, real["Oracle"].paper, real["Oracle"].ours, generated["Oracle"].paper) == (9, 0.377, None, None)
    assert all(0 <= cell.ours < 0.5 for cell in generated.values())
