"""A folder as timm saves it: config.json beside the weights."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import safetensors.torch
from pydantic import BaseModel, ValidationError
from torch import nn

from ntlguard.core.errors import InputError, first_problem
from ntlguard.core.files import as_text, read_small
from ntlguard.core.framing import Interpolation
from ntlguard.core.spec import ModelSpec
from ntlguard.models.description import Description, Triple
from ntlguard.models.sources.base import SavedFolder, suffix
from ntlguard.models.tensors import tensors_of

TIMM_FILES = ("config.json", "model.safetensors")
_WEIGHTS = ("model.safetensors", "pytorch_model.bin", "model.pth")
_CHECKED_ELSEWHERE = ("img_size", "num_classes", "in_chans", "global_pool")
_REMEDY = "Give a folder that timm saved, or a file of weights with --backbone."


class _Published(BaseModel):
    input_size: tuple[Literal[3], int, int] | None = None
    mean: Triple | None = None
    std: Triple | None = None
    crop_pct: float | None = None
    crop_mode: Literal["center", "squash"] | None = None
    interpolation: str | None = None
    label_names: tuple[str, ...] | None = None


class _Config(BaseModel):
    architecture: str
    label_names: tuple[str, ...] | dict[int, str] | None = None
    global_pool: str | None = None
    model_args: dict[str, Any] = {}
    pretrained_cfg: _Published = _Published()


def read_timm_folder(folder: Path) -> SavedFolder:
    path = folder / "config.json"
    try:
        config = _Config.model_validate_json(as_text(read_small(path, "timm configuration", _REMEDY)))
    except ValidationError as error:
        raise InputError(f"{path}: not a timm configuration to build on ({first_problem(error)}).", _REMEDY) from None
    # A model file names its architecture and no more, so it could not be built again with these.
    if custom := [name for name in config.model_args if name not in _CHECKED_ELSEWHERE and "drop" not in name]:
        raise InputError(f"{path}: model_args changes {custom[0]}.", "Only timm's stock architectures can be used.")
    published = config.pretrained_cfg
    size = crop = None
    if published.input_size:
        size = min(published.input_size[1:])
        share = published.crop_pct or 1
        crop = size / math.floor(size / share) if 0 < share < 1 <= size else None
    names = config.label_names or published.label_names
    described = Description(
        backbone=f"timm:{config.architecture}",
        size=size,
        mean=published.mean,
        std=published.std,
        crop=crop,
        keep_aspect=published.crop_mode != "squash",
        interpolation=published.interpolation if published.interpolation in get_args(Interpolation) else None,
        classes=tuple(names[number] for number in sorted(names)) if isinstance(names, dict) else names,
    )
    weights = next((folder / name for name in _WEIGHTS if (folder / name).exists()), folder / _WEIGHTS[0])
    return SavedFolder(weights, described, partial(_require_pooling, folder, config.global_pool))


def _require_pooling(folder: Path, asked: str | None, network: nn.Module) -> None:
    stock = getattr(network, "global_pool", None)
    stock = getattr(stock, "pool_type", stock)
    if asked and isinstance(stock, str) and stock != asked:
        raise InputError(f"{folder}: its global_pool is '{asked}'.", f"Only timm's stock '{stock}' can be used.")


def timm_folder_files(network: nn.Module, spec: ModelSpec) -> dict[str, bytes]:
    """A folder for `timm.create_model('local-dir:PATH', pretrained=True)`."""
    published: Any = network.pretrained_cfg
    size, side = spec.preprocessing.size, spec.preprocessing.side
    # timm rounds size / crop_pct down.
    share = size / side if math.floor(size / (size / side)) == side else math.nextafter(size / side, 0)
    # timm's own saver would keep ImageNet's preprocessing and class count.
    config = {
        "architecture": suffix(spec.architecture),
        "num_classes": len(spec.classes),
        "label_names": spec.classes,
        "model_args": {"img_size": size} if published.get("fixed_input_size") else {},
        "pretrained_cfg": {
            **{name: published[name] for name in ("first_conv", "classifier", "fixed_input_size") if name in published},
            **spec.preprocessing.model_dump(include={"interpolation", "mean", "std"}),
            "input_size": [3, size, size],
            "crop_pct": share,
            "crop_mode": "center" if spec.preprocessing.keep_aspect else "squash",
            "num_classes": len(spec.classes),
        },
    }
    contents = (json.dumps(config, indent=2) + "\n").encode(), safetensors.torch.save(tensors_of(network))
    return dict(zip(TIMM_FILES, contents, strict=True))
