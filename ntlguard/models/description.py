"""What a user says about a model that carries no ntlguard metadata: `--backbone --size --mean --std --crop ...`."""

import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, get_args

from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import PathLike, as_path, as_text, read_small
from ntlguard.core.framing import Interpolation, Shape, as_shape, spelled_size
from ntlguard.core.limits import MAX_CLASSES, MIN_CROP
from ntlguard.core.spec import Mode, ModelSpec, Preprocessing
from ntlguard.data.classes import whole_number
from ntlguard.models.code import OWN_CODE, Backbone, Code
from ntlguard.vault.keys.key import require_patch_and_size

Channels = float | str | Sequence[float]
Classes = PathLike | Sequence[str]
Size = int | str | Sequence[int]
Triple = tuple[float, float, float]
_AS_THEY_ARE = ("mean", "std", "keep_aspect", "interpolation", "mode", "round_down")


@dataclass(frozen=True, kw_only=True)
class ModelOverrides:
    """None is what nobody has said yet."""

    backbone: str | None = None
    code: Code | None = None
    """It comes from the user's own arguments, and from nothing that is read."""
    config: dict[str, Any] | None = None
    weights: str | None = None
    size: int | Shape | None = None
    mean: Triple | None = None
    std: Triple | None = None
    crop: float | tuple[float, float] | None = None
    keep_aspect: bool | None = None
    round_down: bool | None = None
    interpolation: str | None = None
    mode: Mode | None = None
    classes: tuple[str, ...] | None = None

    @classmethod
    def of(cls, spec: ModelSpec) -> "ModelOverrides":
        given = spec.preprocessing
        return cls(backbone=spec.architecture, config=spec.config, classes=spec.classes).over(cls.of_input(given))

    @classmethod
    def of_input(cls, given: Preprocessing) -> "ModelOverrides":
        size, crop = given.shape, (given.shape[0] / given.sides[0], given.shape[1] / given.sides[1])
        same = {name: getattr(given, name) for name in _AS_THEY_ARE}
        return cls(size=size, crop=crop, **same) if given.width else cls(size=size[0], crop=crop[0], **same)

    def over(self, other: "ModelOverrides") -> "ModelOverrides":
        said = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(other, **{name: value for name, value in said.items() if value is not None})

    @property
    def shape(self) -> Shape:
        assert self.size is not None
        return as_shape(self.size)

    def preprocessing(self) -> Preprocessing:
        (height, width), crop = self.shape, self.crop or 1
        shares = crop if isinstance(crop, tuple) else (crop, crop)
        sides = round(height / shares[0]), round(width / shares[1])
        said = {name: getattr(self, name) for name in _AS_THEY_ARE}
        said |= {"size": height, "resize": None if sides[0] == height else sides[0]}
        if width != height:
            said |= {"width": width, "resize_width": None if sides[1] == width else sides[1]}
        return Preprocessing(**{name: value for name, value in said.items() if value is not None})


def describe(
    *,
    backbone: Backbone | None = None,
    weights: str | None = None,
    size: Size | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
) -> ModelOverrides:
    """From the flags. This is the one place where a `py:` backbone is imported."""
    if crop is not None and not MIN_CROP <= crop <= 1:
        raise InputError(
            f"--crop: {crop:g} is out of range.",
            f"Give the share of the side that the centre crop keeps, from {MIN_CROP} to 1: Resize(256) and "
            "CenterCrop(224) are --size 224 --crop 0.875.",
        )
    if interpolation is not None:
        require_choice("--interpolation", interpolation, get_args(Interpolation))
    said = ModelOverrides(
        weights=weights,
        size=None if size is None else _size(size),
        mean=None if mean is None else _triple("--mean", mean, least=0),
        std=None if std is None else _triple("--std", std, least=1e-6),
        crop=crop,
        keep_aspect=None if crop is None else True,
        interpolation=interpolation,
        classes=None if classes is None else _class_names(classes),
    )
    if backbone is None or (isinstance(backbone, str) and not backbone.startswith(f"{OWN_CODE}:")):
        return replace(said, backbone=backbone)
    return replace(said, backbone=OWN_CODE, code=Code.of(backbone))


def as_flags(preprocessing: Preprocessing) -> str:
    """The flags that describe it."""
    flags = [f"--size {spelled_size(preprocessing.shape)}", normalisation_flags(preprocessing.mean, preprocessing.std)]
    if preprocessing.keep_aspect or preprocessing.resize:
        flags.append(f"--crop {preprocessing.size / preprocessing.side:.4g}")
    channels = {"RGB": "", "BGR": ", in BGR order", "L": ", with one grey channel"}[preprocessing.mode]
    return " ".join([*flags, f"--interpolation {preprocessing.interpolation}"]) + channels


def normalisation_flags(mean: Triple, std: Triple) -> str:
    spelled = (",".join(f"{value:.4g}" for value in (one if len(set(one)) > 1 else one[:1])) for one in (mean, std))
    return "--mean {} --std {}".format(*spelled)


def _size(given: Size) -> int | Shape:
    sides: list[Any] = [given]
    if isinstance(given, str):
        sides = [int(side) if side.strip().isdecimal() else side for side in re.split("[x\u00d7,]", given.lower()[:40])]
    elif isinstance(given, Sequence):
        sides = list(given)
    if len(sides) not in (1, 2) or any(isinstance(side, str) for side in sides):
        raise InputError(
            f"--size: '{given}' cannot be used.", "Give a side, as in 224, or height x width, as in 96x160."
        )
    for side in sides:
        require_patch_and_size(None, side)
    return sides[0] if sides[0] == sides[-1] else (sides[0], sides[1])


def _triple(flag: str, given: Channels, least: float) -> Triple:
    parts = given.strip("()[] ").replace(",", " ").split() if isinstance(given, str) else given
    try:
        values = [float(part) for part in (parts if isinstance(parts, Sequence) else [parts])]
    except ValueError:
        values = []
    if len(values) not in (1, 3) or not all(math.isfinite(value) and least <= value <= 1 for value in values):
        raise InputError(
            f"{flag}: '{given}' cannot be used.",
            f"Give one number or three with commas, for pixels from 0 to 1, as in {flag} "
            f"{'0.229,0.224,0.225' if least else '0.485,0.456,0.406'}.",
        )
    return as_triple(values)


def as_triple(values: Sequence[float]) -> Triple:
    """From one value or three."""
    red, green, blue = list(values) * (3 // len(values))
    return red, green, blue


def _class_names(given: Classes) -> tuple[str, ...]:
    origin = "--classes"
    if isinstance(given, str) and "," in given and not os.path.isfile(given):
        names = [name.strip() for name in given.split(",")]
    elif isinstance(given, str | os.PathLike):
        path = as_path(given)
        origin += f" {path}"
        text = as_text(
            read_small(path, "list of classes", "Give names with commas, or a file with one on each line."), path
        )
        listed = _from_json(text)
        if listed is None and (
            path.suffix.lower() == ".json" or text.lstrip().startswith(("{", '["', "['", "[\n", "[\r"))
        ):
            raise InputError(
                f"{origin}: it is not valid JSON, or holds neither a list of names nor names with their numbers.",
                'Write it as ["cat", "dog"], or give a .txt file with one name on each line.',
            )
        names = listed or [line.strip() for line in text.splitlines() if line.strip()]
    else:
        names = list(map(str, given))
    if not 2 <= len(names) <= MAX_CLASSES or "" in names or len(set(names)) < len(names):
        raise InputError(
            f"{origin}: it has {len(names):,} names, of which {len(set(names) - {''}):,} are different and not empty.",
            f"Give from 2 to {MAX_CLASSES:,} different names, in the order of the model's outputs.",
        )
    return tuple(names)


def _from_json(text: str) -> list[str] | None:
    """A list of names, ImageFolder's `class_to_idx` or its inverse, or a configuration with `id2label`."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    found = found.get("id2label", found) if isinstance(found, dict) else found
    if isinstance(found, dict):
        # Keras lists each ImageNet class as its WordNet id and its name.
        pairs = [(key, str(value[-1] if isinstance(value, list) and value else value)) for key, value in found.items()]
        inverse = [(number, name) for name, number in pairs]
        for numbered in (
            (inverse, pairs) if all(isinstance(value, int) for value in found.values()) else (pairs, inverse)
        ):
            names = {whole_number(number): name for number, name in numbered}
            if None not in names and len(names) == len(pairs):
                return [names[number] for number in sorted(names, key=lambda number: number or 0)]
    return (
        list(map(str, found))
        if isinstance(found, list) and all(isinstance(flag, str | int) for flag in found)
        else None
    )
