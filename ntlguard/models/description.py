"""What a user says about a model that carries no ntlguard metadata: `--backbone --size --mean --std --crop ...`."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import get_args

from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import PathLike, as_path, as_text, read_small
from ntlguard.core.framing import Interpolation
from ntlguard.core.limits import MAX_CLASSES, MIN_CROP
from ntlguard.core.spec import ModelSpec, Preprocessing
from ntlguard.keys.key import require_patch_and_size

Channels = float | str | Sequence[float]
Classes = PathLike | Sequence[str]
Triple = tuple[float, float, float]


@dataclass(frozen=True, kw_only=True)
class Description:
    """None is what nobody has said yet."""

    backbone: str | None = None
    size: int | None = None
    mean: Triple | None = None
    std: Triple | None = None
    crop: float | None = None
    keep_aspect: bool | None = None
    interpolation: str | None = None
    classes: tuple[str, ...] | None = None

    @classmethod
    def of(cls, spec: ModelSpec) -> "Description":
        given = spec.preprocessing
        same = given.model_dump(exclude={"resize"})
        return cls(backbone=spec.architecture, crop=given.size / given.side, classes=spec.classes, **same)

    def over(self, other: "Description") -> "Description":
        said = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(other, **{name: value for name, value in said.items() if value is not None})

    def preprocessing(self) -> Preprocessing:
        assert self.size is not None
        side = round(self.size / (self.crop or 1))
        said = {name: getattr(self, name) for name in ("size", "mean", "std", "keep_aspect", "interpolation")}
        said["resize"] = None if side == self.size else side
        return Preprocessing(**{name: value for name, value in said.items() if value is not None})


def describe(
    *,
    backbone: str | None = None,
    size: int | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
) -> Description:
    """From the flags."""
    require_patch_and_size(None, size)
    if crop is not None and not MIN_CROP <= crop <= 1:
        raise InputError(
            f"--crop: {crop:g} is out of range.",
            f"Give the share of the side that the centre crop keeps, from {MIN_CROP} to 1: Resize(256) and "
            "CenterCrop(224) are --size 224 --crop 0.875.",
        )
    if interpolation is not None:
        require_choice("--interpolation", interpolation, get_args(Interpolation))
    return Description(
        backbone=backbone,
        size=size,
        mean=None if mean is None else _triple("--mean", mean, least=0),
        std=None if std is None else _triple("--std", std, least=1e-6),
        crop=crop,
        keep_aspect=None if crop is None else True,
        interpolation=interpolation,
        classes=None if classes is None else _class_names(classes),
    )


def as_flags(preprocessing: Preprocessing) -> str:
    """The flags that describe it."""
    flags = [f"--size {preprocessing.size}", normalisation_flags(preprocessing.mean, preprocessing.std)]
    if preprocessing.keep_aspect or preprocessing.resize:
        flags.append(f"--crop {preprocessing.size / preprocessing.side:.4g}")
    return " ".join([*flags, f"--interpolation {preprocessing.interpolation}"])


def normalisation_flags(mean: Triple, std: Triple) -> str:
    spelled = (",".join(f"{value:.4g}" for value in (one if len(set(one)) > 1 else one[:1])) for one in (mean, std))
    return "--mean {} --std {}".format(*spelled)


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
    red, green, blue = values * (3 // len(values))
    return red, green, blue


def _class_names(given: Classes) -> tuple[str, ...]:
    origin = "--classes"
    if isinstance(given, str) and "," in given and not os.path.isfile(given):
        names = [name.strip() for name in given.split(",")]
    elif isinstance(given, str | os.PathLike):
        path = as_path(given)
        origin += f" {path}"
        text = as_text(read_small(path, "list of classes", "Give names with commas, or a file with one on each line."))
        listed = _from_json(text)
        if listed is None and path.suffix.lower() == ".json":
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
    """A list of names, ImageFolder's `class_to_idx`, or its inverse."""
    try:
        found = json.loads(text)
        if isinstance(found, dict) and all(isinstance(number, int) for number in found.values()):
            return sorted(found, key=found.__getitem__)
        if isinstance(found, dict):
            return [str(found[number]) for number in sorted(found, key=int)]
    except (ValueError, RecursionError):
        return None
    return list(map(str, found)) if isinstance(found, list) else None
