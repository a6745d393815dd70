import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ntlguard import InputError
from ntlguard.data.catalogue import find_entry
from ntlguard.data.classes import NO_MATCH, positions, relabel
from ntlguard.data.dataset import Split
from ntlguard.data.lookup import load_data


def load(arrays, save=np.savez):
    save("data.npz", **{name: array for name, array in arrays.items() if array is not None})
    return load_data("data.npz", "--source")


def changed(arrays, prefix, change):
    return {name: change(array) if name.startswith(prefix) else array for name, array in arrays.items()}


@pytest.mark.parametrize(
    ("prefix", "change"),
    [
        ("x_", lambda x: x[..., None]),
        ("x_", lambda x: x[:, None]),
        ("x_", lambda x: x / 255),
        ("x_", lambda x: (x / 255).astype(np.float16)),
        ("x_", lambda x: x.astype(np.float32)),
        ("x_", lambda x: x.astype(">i4")),
        ("x_", np.asfortranarray),
        ("y_", lambda y: y[:, None]),
        ("y_", lambda y: y.astype(np.float32)),
        ("y_", lambda y: y.astype(np.uint8)),
        ("y_", lambda y: np.eye(10)[y]),
        ("y_", lambda y: y.astype(str)),
        ("classes", lambda names: names.astype(bytes)),
        ("classes", lambda names: None),
    ],
)
def test_ordinary_ways_of_saving_give_the_same_data(digits, prefix, change):
    data = load(changed(digits, prefix, change), np.savez_compressed)
    assert data.classes == tuple("0123456789")
    assert np.array_equal(data.train.images[..., 0], digits["x_train"])
    assert np.array_equal(data.test.labels, digits["y_test"])


@pytest.mark.parametrize(
    ("prefix", "change", "message"),
    [
        ("y_test", lambda y: None, "lacks y_test"),
        ("y_train", lambda y: y[:-1], "labels"),
        ("y_", lambda y: y + 1, "label 10"),
        ("y_", lambda y: y / 3, "one class per image"),
        ("x_", lambda x: x / 128 - 1, "without normalisation"),
        ("x_", lambda x: x * np.nan, "without normalisation"),
        ("x_", lambda x: x.reshape(len(x), -1), "shape"),
        ("x_test", lambda x: x[:0], "empty"),
        ("classes", lambda names: names.astype(object), "never unpickled"),
        ("classes", lambda names: np.array(["a"] * 10), "twice"),
    ],
)
def test_faulty_arrays_are_refused(digits, prefix, change, message):
    with pytest.raises(InputError, match=rf"data\.npz.*{message}"):
        load(changed(digits, prefix, change))


def test_data_past_the_limit_is_refused(digits, monkeypatch):
    monkeypatch.setattr("ntlguard.data.npz.MAX_DATA_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over"):
        load(digits)


@pytest.mark.parametrize("name", ["mnist-m", "MM", "mm", "MNIST_M"])
def test_names_are_found_in_the_data_folder(name, digits, tmp_path, monkeypatch):
    np.savez(tmp_path / "mnist-m.npz", **digits)
    monkeypatch.setenv("NTLGUARD_DATA", str(tmp_path))
    data = load_data(name, "--source")
    assert (data.name, len(data.test)) == ("mnist-m", 100)


@pytest.mark.parametrize(
    ("shape", "classes", "kind"),
    [
        ((28, 28), None, "glyphs"),
        ((32, 32, 3), ["0", "1"], "glyphs"),
        ((32, 32, 3), None, "natural"),
        ((32, 32, 3), ["cat", "dog"], "natural"),
        ((64, 64), ["healthy", "ill"], "natural"),
    ],
)
def test_the_rule_that_picks_a_backbone(shape, classes, kind):
    images, labels = np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8), np.arange(4) % 2
    arrays = {"x_train": images, "y_train": labels, "x_test": images, "y_test": labels, "classes": classes}
    assert load(arrays).kind == kind


def test_stl10_shares_nine_classes_with_cifar10():
    found = positions(find_entry("S10").classes, find_entry("C10").classes)
    assert found.tolist() == [0, 2, 1, 3, 4, 5, 7, NO_MATCH, 8, 9]


@given(st.lists(st.text(max_size=4), min_size=2, max_size=8, unique=True).flatmap(st.permutations))
def test_relabelling_keeps_each_images_class_name(names):
    split = Split(np.zeros((len(names), 1, 1, 1), np.uint8), np.arange(len(names)))
    onto = sorted(names)
    assert [onto[label] for label in relabel(split, names, onto, "data").labels] == list(names)


def test_probes_go_round_the_classes():
    split = Split(np.arange(6, dtype=np.uint8).reshape(6, 1, 1, 1), np.array([1, 1, 1, 0, 2, 0]))
    assert split.round_robin(5).images.ravel().tolist() == [3, 0, 4, 5, 1]
