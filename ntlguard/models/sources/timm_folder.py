"""A folder as timm saves it: config.json beside the weights."""

import math
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import safetensors.torch
from pydantic import AliasChoices, BaseModel, Field, PositiveInt, ValidationError
from torch import nn

from ntlguard.core.errors import InputError, first_problem
from ntlguard.core.files import json_bytes
from ntlguard.core.framing import Interpolation, as_shape
from ntlguard.core.spec import IMAGENET_MEAN, IMAGENET_STD, ModelSpec
from ntlguard.formats.tensors import tensors_of
from ntlguard.models.description import ModelOverrides, Triple, as_triple
from ntlguard.models.sources.base import SavedFolder, suffix

_CHECKED_ELSEWHERE = ("img_size", "num_classes", "in_chans", "global_pool")
_REMEDY = "Give a folder that timm saved, or a file of weights with --backbone."
Channels = tuple[float] | Triple


class _Published(BaseModel):
    """With timm's defaults. The folder's entry replaces the architecture's own, and is not laid over it."""

    input_size: tuple[Literal[1, 3], PositiveInt, PositiveInt] = (3, 224, 224)
    fixed_input_size: bool = False
    mean: Channels = IMAGENET_MEAN
    std: Channels = IMAGENET_STD
    crop_pct: float = Field(default=0.875, gt=0)
    crop_mode: Literal["center", "squash"] = "center"
    interpolation: str = "bicubic"
    label_names: tuple[str, ...] | None = Field(default=None, validation_alias=AliasChoices("label_names", "labels"))


class _Arguments(BaseModel, extra="allow"):
    img_size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None


class _Config(BaseModel):
    architecture: str
    label_names: tuple[str, ...] | dict[int, str] | None = None
    global_pool: str | None = None
    model_args: _Arguments = _Arguments()
    pretrained_cfg: _Published


def read_timm_folder(folder: Path, fields: dict[str, Any]) -> SavedFolder:
    path, given = folder / "config.json", fields.get("pretrained_cfg", fields)  # The first form had one level.
    said = {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given
    try:
        config = _Config.model_validate(
            {**{name: value for name, value in fields.items() if value is not None}, "pretrained_cfg": said}
        )
    except ValidationError as error:
        raise InputError(f"{path}: not a timm configuration to build on ({first_problem(error)}).", _REMEDY) from None
    # A model file names its architecture and no more, so it could not be built again with these.
    if custom := [name for name, _ in config.model_args if name not in _CHECKED_ELSEWHERE and "drop" not in name]:
        raise InputError(
            f"{path}: model_args changes {custom[0]}, and only timm's stock architectures are built.",
            "Build it in a function of your own, and give --backbone py:FILE.py:FUNCTION.",
        )
    published, built_for = config.pretrained_cfg, config.model_args.img_size
    shape = as_shape(built_for) if built_for and published.fixed_input_size else published.input_size[1:]
    shares = [side / math.floor(side / min(published.crop_pct, 1)) for side in shape]
    names = config.label_names or published.label_names
    described = ModelOverrides(
        backbone=f"timm:{config.architecture}",
        size=shape[0] if shape[0] == shape[1] else shape,
        mean=as_triple(published.mean),
        std=as_triple(published.std),
        crop=(shares[0], shares[1]),
        keep_aspect=published.crop_mode != "squash",
        interpolation=published.interpolation if published.interpolation in get_args(Interpolation) else "bicubic",
        classes=tuple(names[number] for number in sorted(names)) if isinstance(names, dict) else names,
    )
    return SavedFolder(folder, described, partial(_require_pooling, folder, config.global_pool))


def _require_pooling(folder: Path, asked: str | None, network: nn.Module) -> None:
    stock = getattr(network, "global_pool", None)
    stock = getattr(stock, "pool_type", stock)
    if asked and isinstance(stock, str) and stock != asked:
        raise InputError(f"{folder}: its global_pool is '{asked}'.", f"Only timm's stock '{stock}' can be used.")


def timm_folder_files(network: Any, spec: ModelSpec) -> dict[str, bytes]:
    """A folder for `timm.create_model('local-dir:PATH', pretrained=True)`."""
    published = network.pretrained_cfg
    size, side = spec.preprocessing.size, spec.preprocessing.side
    shape, channels = spec.preprocessing.shape, spec.preprocessing.channels
    # timm rounds size / crop_pct down.
    share = size / side if math.floor(size / (size / side)) == side else math.nextafter(size / side, 0)
    # timm's own saver would keep ImageNet's preprocessing and class count.
    config = {
        "architecture": suffix(spec.architecture),
        "num_classes": network.num_classes,
        "label_names": spec.classes,
        "model_args": {
            **({"img_size": shape if spec.preprocessing.width else size} if published.get("fixed_input_size") else {}),
            **({"in_chans": 1} if channels == 1 else {}),
        },
        "pretrained_cfg": {
            **{name: published[name] for name in ("first_conv", "classifier", "fixed_input_size") if name in published},
            "interpolation": spec.preprocessing.interpolation,
            "mean": spec.preprocessing.mean[:channels],
            "std": spec.preprocessing.std[:channels],
            "input_size": [channels, *shape],
            "crop_pct": share,
            "crop_mode": "center" if spec.preprocessing.keep_aspect else "squash",
            "num_classes": network.num_classes,
        },
    }
    return {"config.json": json_bytes(config), "model.safetensors": safetensors.torch.save(tensors_of(network))}
