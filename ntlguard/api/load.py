"""Open a model for use, with a licensee's key if it is locked."""

from torch import nn

from ntlguard.core.files import PathLike, as_path
from ntlguard.core.memory import reporting_memory
from ntlguard.delivery.sealing import unsealed
from ntlguard.keys.key import remembering_piped_keys
from ntlguard.models.code import Backbone
from ntlguard.models.description import Channels, Classes, Size, describe
from ntlguard.models.io.keyed import open_model
from ntlguard.models.io.locate import ModelLike
from ntlguard.models.io.stored import path_of
from ntlguard.models.loaded import Model
from ntlguard.runtime import pick_device


@reporting_memory()
@remembering_piped_keys()
def load(
    path: ModelLike,
    *,
    key: PathLike | None = None,
    device: str = "cpu",
    backbone: Backbone | None = None,
    weights: str | None = None,
    size: Size | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
    identity: PathLike | None = None,
) -> Model:
    """Open a model for use, as a `torch.nn.Module` in evaluation mode.

    Args:
        path: A file, a timm or transformers folder, a Hub id, or a `torch.nn.Module`.
        key: For a locked model, its authorization key. The module then stamps its own input.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        backbone: The architecture of weights that have no metadata, or the code that builds it.
        weights: Which of a checkpoint's sets of weights to take, such as `state_dict_ema`.
        size: The side of that model's input in pixels, or its height and width.
        mean: That model's mean: one value or three, for pixels from 0 to 1.
        std: Its standard deviation, likewise.
        crop: The share of the side that its centre crop keeps, such as 0.875.
        interpolation: How it resizes: `bilinear`, `bicubic` or `nearest`.
        classes: Its class names in order, or a file of them.
        identity: For a sealed copy, the customer's secret age or SSH key, as a file or as text. The weights are
            decrypted in memory only.

    Returns:
        A module from images to logits, which resizes and normalises by itself.

    Example:
        >>> model = ntlguard.load("authorized.safetensors", key="key.json")
        >>> print(model.classes[model(model.preprocess("cat.jpg")[None]).argmax()])
    """
    place = pick_device(device)
    flags = describe(
        backbone=backbone,
        weights=weights,
        size=size,
        mean=mean,
        std=std,
        crop=crop,
        interpolation=interpolation,
        classes=classes,
    )
    if identity is None:
        return Model(*open_model(path, key, flags)).to(place).eval()
    with unsealed(path_of(path) if isinstance(path, nn.Module) else as_path(path), identity, weights) as stored:
        return Model(*open_model(stored, key, flags)).to(place).eval()
