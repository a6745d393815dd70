"""Read and write the .npz layout: x_train, y_train, x_test, y_test and optional classes."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import read_start, write_atomic
from ntlguard.core.limits import MAX_CLASSES, MAX_DATA_BYTES
from ntlguard.data.classes import listing
from ntlguard.data.dataset import NO_CLASSES, Dataset, Split

_REQUIRED = ("x_train", "y_train", "x_test", "y_test")
_IMAGES = ("x_train", "x_test")


class _LayoutError(InputError):
    """`read_npz` adds the file's name."""


def read_npz(path: Path, name: str, *, needs_labels: bool = True) -> Dataset:
    read_start(path, 64, "data set")
    try:
        arrays = _arrays(path, _REQUIRED if needs_labels else _IMAGES)
        if not needs_labels:
            _stand_in_for_labels(arrays)
        classes, labels = _classes_and_labels(arrays, needs_labels)
        train, test = (_split(arrays[f"x_{part}"], labels[part], part) for part in ("train", "test"))
    except _LayoutError as error:
        raise InputError(f"{path}: {error.cause}", error.remedy) from None
    named = "classes" in arrays or arrays["y_train"].dtype.kind in "US"
    return Dataset(name=name, classes=classes, train=train, test=test, named_classes=named)


def write_npz(path: Path, data: Dataset) -> None:
    content = io.BytesIO()
    train, test = data.train, data.test
    np.savez(
        content,
        x_train=train.images,
        y_train=train.labels,
        x_test=test.images,
        y_test=test.labels,
        classes=data.classes,
    )
    write_atomic(path, content.getvalue())


def _stand_in_for_labels(arrays: dict[str, NDArray[Any]]) -> None:
    """Training labels are replaced unread, so they may be anything or absent."""
    if "y_test" not in arrays:
        arrays.update(classes=np.array(NO_CLASSES), y_test=np.zeros(arrays["x_test"].shape[:1]))
    arrays["y_test"] = _label_column(arrays["y_test"], "y_test")
    arrays["y_train"] = np.resize(arrays["y_test"][:1], arrays["x_train"].shape[:1])


def _arrays(path: Path, required: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            if missing := [name for name in required if name not in members]:
                raise _LayoutError(
                    f"it lacks {', '.join(missing)} (it holds: {listing(list(members))}).",
                    f"Save {', '.join(required)} with numpy.savez.",
                )
            wanted = {name: members[name] for name in (*_REQUIRED, "classes") if name in members}
            if sum(member.file_size for member in wanted.values()) > MAX_DATA_BYTES:
                raise _LayoutError(f"it unpacks to over {MAX_DATA_BYTES >> 30} GiB.", "Use fewer or smaller images.")
            for name, member in wanted.items():
                with archive.open(member) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError) as error:
        if "allow_pickle" in str(error):
            raise _LayoutError(
                "it holds Python objects, which are never unpickled.",
                "Save images of one size as one array, and class names with dtype=str.",
            ) from error
        raise _LayoutError(f"not an .npz file, or a damaged one ({brief(error)}).", "Copy or save it again.") from error
    return arrays


def _split(images: NDArray[Any], labels: NDArray[np.int64], part: str) -> Split:
    images = _as_uint8(_channels_last(images, f"x_{part}"), f"x_{part}")
    if len(images) != len(labels):
        raise _LayoutError(
            f"x_{part} has {len(images)} images but y_{part} has {len(labels)} labels.", "Make them equal."
        )
    return Split(images, labels)


def _channels_last(images: NDArray[Any], name: str) -> NDArray[Any]:
    if images.size == 0:
        raise _LayoutError(f"{name} is empty.", "Give both splits images.")
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4 and images.shape[3] in (1, 3):
        return images
    if images.ndim == 4 and images.shape[1] in (1, 3):
        return images.transpose(0, 2, 3, 1)
    raise _LayoutError(f"{name} has the shape {images.shape}.", "Save it as N x H x W (grey) or N x H x W x 3 (RGB).")


def _as_uint8(images: NDArray[Any], name: str) -> NDArray[np.uint8]:
    if images.dtype == np.uint8:
        return np.ascontiguousarray(images)
    if images.dtype.kind in "biuf":
        low, high = images.min(), images.max()
        if low >= 0 and high <= 255:
            return np.ascontiguousarray(np.rint(images * np.float32(255 if high <= 1 else 1)), dtype=np.uint8)
        found = f"values from {low:.4g} to {high:.4g}"
    else:
        found = f"the type {images.dtype}"
    raise _LayoutError(f"{name} has {found}.", "Save pixels as 0 to 255 or 0 to 1, without normalisation.")


def _classes_and_labels(
    arrays: dict[str, NDArray[Any]], needs_labels: bool
) -> tuple[tuple[str, ...], dict[str, NDArray[np.int64]]]:
    raw = {part: _label_column(arrays[f"y_{part}"], f"y_{part}") for part in ("train", "test")}
    if raw["train"].dtype.kind != raw["test"].dtype.kind:
        raise _LayoutError("one of y_train and y_test holds names and the other numbers.", "Use the same kind in both.")
    # A contest hides its test labels behind -1, or behind a name such as 'unknown'.
    strangers = np.setdiff1d(raw["test"], raw["train"])
    if needs_labels and len(strangers) and (len(strangers) == len(np.unique(raw["test"])) or str(strangers[0]) == "-1"):
        raise _LayoutError(
            f"y_test has the label {strangers[0].item()!r}, which y_train lacks, so it cannot judge a model.",
            "Hold out images whose classes you know, as x_test and y_test.",
        )
    values, labels = np.unique(np.concatenate(list(raw.values())), return_inverse=True)
    classes = _text(arrays.get("classes", values).ravel())
    if len(classes) > MAX_CLASSES:
        raise _LayoutError(f"it has {len(classes):,} classes.", f"Use at most {MAX_CLASSES:,}.")
    if len(set(classes)) < len(classes):
        raise _LayoutError("'classes' holds a name twice.", "Give each class its own name.")
    if "classes" in arrays:
        by_label = {name if values.dtype.kind == "U" else index: index for index, name in enumerate(classes)}
        if stray := [value for value in values.tolist() if value not in by_label]:
            raise _LayoutError(
                f"the label {stray[0]!r} is not one of the {len(classes)} in 'classes'.",
                f"Number the labels from 0 to {len(classes) - 1}.",
            )
        labels = np.array([by_label[value] for value in values.tolist()])[labels]
    train, test = np.split(labels.astype(np.int64), [len(raw["train"])])
    return classes, {"train": train, "test": test}


def _label_column(labels: NDArray[Any], name: str) -> NDArray[Any]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and _one_hot(labels):
        labels = labels.argmax(1)
    if labels.ndim == 1 and labels.dtype.kind in "US":
        return np.array(_text(labels), dtype=str)
    if labels.ndim == 1 and labels.dtype.kind in "biuf" and np.isfinite(labels).all() and (labels % 1 == 0).all():
        return labels.astype(np.int64)
    raise _LayoutError(f"{name} is not one class per image.", "Save it as whole numbers or names.")


def _one_hot(rows: NDArray[Any]) -> bool:
    return rows.size > 0 and rows.dtype.kind in "biuf" and bool(np.isin(rows, (0, 1)).all() & (rows.sum(1) == 1).all())


def _text(values: NDArray[Any]) -> tuple[str, ...]:
    return tuple(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.tolist())
