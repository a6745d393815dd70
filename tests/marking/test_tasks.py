"""Detectors and embedders: what counts as a changed answer, and marks that keep within the budget."""

import os
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from torch import nn

import ntlguard
from ntlguard.runners import TASKS

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("no_plots", "seeded_keys")]
DETECTION, EMBEDDING = TASKS["detection"], TASKS["embedding"]
BOXES = torch.tensor([[0, 0, 10, 10, 0.9, 1], [20, 20, 30, 30, 0.6, 0], [40, 40, 50, 50, 0.1, 0]])


@pytest.fixture
def photos():
    Path("photos").mkdir()
    torch.manual_seed(0)
    for number in range(40):
        Image.fromarray(torch.randint(256, (4, 4, 3)).byte().numpy()).resize((32, 32)).save(f"photos/{number}.png")
    return "photos"


@pytest.mark.parametrize(
    ("row", "column", "value", "changed"),
    [
        (0, 2, 11, [False, False]),
        (0, 4, 0.3, [False, False]),
        (1, 4, 0.2, [False, True]),
        (2, 4, 0.3, [False, False, True]),
        (0, 5, 0, [True, False, True]),
        (1, 2, 50, [False, True, True]),
    ],
    ids=["nudged", "less sure", "lost", "new", "renamed", "moved"],
)
def test_what_counts_as_a_changed_box(row, column, value, changed):
    (after := BOXES.clone())[row, column] = value
    assert DETECTION.changed(BOXES[None], after[None]).tolist() == changed


def test_every_form_of_a_detectors_outputs_gives_the_same_boxes():
    boxes = torch.cat([BOXES, torch.tensor([[60, 60, 70, 70, 0.01, 0]]).expand(9, 6)])
    corners, scores, classes = boxes[:, :4], boxes[:, 4:5], nn.functional.one_hot(boxes[:, 5].long(), 3)
    centred = torch.cat([corners[:, :2] + 5, corners[:, 2:] - corners[:, :2]], 1)
    shares = (classes * scores).clamp(min=1e-9)
    forms = [
        [{"boxes": corners, "labels": boxes[:, 5].long(), "scores": scores[:, 0]}],
        {"logits": torch.cat([shares, 1 - scores], 1).log()[None], "pred_boxes": centred[None]},
        [centred[None].numpy(), shares.logit()[None].numpy()],
        (torch.cat([centred, shares, 9 * torch.ones(12, 2)], 1).T[None], [torch.ones(1, 4, 2, 2)]),
        torch.cat([centred, scores, classes], 1)[None],
        boxes[None],
    ]
    for outputs in forms:
        assert torch.allclose(DETECTION.reader(outputs)(outputs)[0, :3], BOXES, atol=1e-4)
    assert not any(
        map(
            DETECTION.reader,
            (torch.rand(1, 1, 10), [torch.rand(1, 9), torch.rand(1, 9, 9)], torch.randn(1, 197, 64) * 3),
        )
    )


def test_a_nearest_neighbour_changes_only_if_the_new_one_was_further():
    angles = torch.tensor([[0.0, 0.1, 0.1, 1.0, 1.5, 2.1], [0.0, 0.11, 0.1, 1.0, 1.6, 2.1]])
    before, after = torch.stack([angles.cos(), angles.sin()], 2)
    assert EMBEDDING.changed(before, after).tolist() == [False, False, False, False, True, False]


def require_measured(made, answers):
    assert (made.answers, made.evidence, made.changed_answers <= made.budget) == (answers, ["weights"], True)
    assert ntlguard.verify(made.model).verdict == "owned"


@pytest.mark.parametrize("form", ["module", "onnx"])
def test_an_embedder_keeps_its_neighbours_on_unseen_images(unmarked, source, form):
    network = nn.Sequential(
        *ntlguard.load(unmarked.model).network.features, nn.AdaptiveAvgPool2d(1), nn.Flatten()
    ).eval()
    torch.onnx.export(network, (torch.zeros(8, 3, 16, 16),), "model.onnx", dynamo=False)
    model, flags = (network, {}) if form == "module" else ("model.onnx", {"task": "embedding"})
    loose, tight = (
        ntlguard.mark(
            model, data=source, size=16, budget=budget, out=f"{budget}.{'pth' if form == 'module' else form}", **flags
        )
        for budget in (0.3, 0.04)
    )
    require_measured(tight, "nearest neighbours")
    assert loose.changed_held_out <= 0.3 and tight.changed_held_out <= 0.04
    assert loose.changed_answers > 0 and tight.strengths["weights"] < loose.strengths["weights"]


def test_a_timm_folder_without_classes_is_an_embedder(photos):
    from timm.models._hub import save_for_hf

    save_for_hf(timm.create_model("test_resnet", num_classes=0), "model", safe_serialization=True)
    require_measured(ntlguard.mark("model", data=photos, size=32), "nearest neighbours")


@pytest.mark.parametrize(
    ("name", "answers"), [("YolosForObjectDetection", "boxes"), ("ViTModel", "nearest neighbours")]
)
def test_a_transformers_folder_says_what_it_is(photos, cli, name, answers):
    import transformers

    kind, size = getattr(transformers, name), [32, 32] if answers == "boxes" else 32
    small = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
    kind(kind.config_class(**small, image_size=size)).save_pretrained("model")
    assert f"{answers.capitalize()} that changed" in cli("mark", "model", "--data", photos, "--budget", 0.05).out
    assert kind.from_pretrained("marked")(torch.rand(1, 3, 32, 32))[0].isfinite().all()


class Grid(nn.Module):
    """A detector with YOLO's outputs."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 32, 4, 4), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Conv2d(64, 7, 1))

    def forward(self, images):
        cells = self.layers(images).flatten(2)
        return torch.cat([16 + 40 * cells[:, :4].tanh(), (30 * cells[:, 4:]).sigmoid()], 1)


def test_a_module_and_its_export_are_known_as_detectors_by_their_outputs(photos):
    torch.onnx.export(network := Grid(), (torch.zeros(1, 3, 32, 32),), "model.onnx", dynamo=False)
    require_measured(ntlguard.mark("model.onnx", data=photos, budget=0.05), "boxes")
    require_measured(ntlguard.mark(network, data=photos, size=32, budget=0.05, out="module.pth"), "boxes")


@pytest.fixture
def yolo(tmp_path, monkeypatch):
    for name, value in {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(Image, "open", Image.open)  # Importing it replaces this.
    from ultralytics import YOLO

    return YOLO


def test_an_ultralytics_checkpoint_is_marked_issued_and_still_loads(yolo, photos):
    yolo("yolo11n.yaml").save("best.pt")
    require_measured(ntlguard.mark("best.pt", data=photos, size=32, budget=0.05), "boxes")
    copy = ntlguard.issue("marked.pt", to="Acme", out="copies").copies[0].file
    network = yolo(copy).model.fuse(verbose=False).eval()
    assert network(torch.rand(1, 3, 32, 32))[0].shape == (1, 84, 21)
    torch.save(network.state_dict(), "fused.pth")
    assert ntlguard.verify("fused.pth", key="marked.private").leaked_by[0].customer == "Acme"


def test_an_ultralytics_checkpoint_cannot_name_code(yolo, photos, refused):
    model = yolo("yolo11n.yaml")
    model.model.yaml["activation"] = "open('sprung', 'w')"
    model.save("best.pt")
    assert "not Ultralytics' own" in refused("mark", "best.pt", "--data", photos, "--budget", 0.05)
    assert not os.path.exists("sprung")


def test_a_task_that_does_not_fit_is_refused(unmarked, source, refused):
    assert "Did you mean 'detection'" in refused("mark", unmarked.model, "--data", source, "--task", "detector")
    assert "only with --data" in refused("mark", unmarked.model, "--task", "detection")
    assert "not those of a detector" in refused(
        "mark",
        unmarked.model,
        "--data",
        source,
        "--task",
        "detection",
        "--backbone",
        "compact",
        "--classes",
        "0,1,2,3,4,5,6,7,8,9",
    )
