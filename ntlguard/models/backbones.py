"""From a `--backbone` name to a network, with or without its published weights."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import safe_open
from torch import nn

from ntlguard.core.errors import InputError, MachineError, brief, suggest
from ntlguard.models.classifier import Classifier, ModelSpec, Preprocessing
from ntlguard.models.description import Description
from ntlguard.models.networks import VGG_STAGES, VGG_STRIDE, Compact, Vgg

TIMM = "timm:"
TORCHVISION = "torchvision:"
OWN_BACKBONES = ("compact", *VGG_STAGES)


def build_network(architecture: str, classes: int, size: int, origin: str = "--backbone") -> nn.Module:
    """A network with random weights. `origin` is the flag or file to blame. Nothing is downloaded."""
    if architecture == "compact":
        return Compact(classes)
    if architecture in VGG_STAGES:
        if size < VGG_STRIDE:
            raise InputError(f"{origin}: {architecture} cannot take {size} px images. Use --size {VGG_STRIDE} or more.")
        return Vgg(architecture, classes, size)
    if architecture.startswith(TORCHVISION):
        return _torchvision_network(architecture.removeprefix(TORCHVISION), classes, size, origin)
    if not architecture.startswith(TIMM):
        raise InputError(
            f"{origin}: the backbone '{architecture}' is unknown.{suggest(architecture, OWN_BACKBONES)} "
            f"Use {', '.join(OWN_BACKBONES)}, timm:NAME or torchvision:NAME."
        )
    return _timm_network(architecture.removeprefix(TIMM), classes, size, origin, pretrained=False)


def published(backbone: str, origin: str) -> Description:
    """The preprocessing that a user of this backbone is likeliest to have, less its crop."""
    if backbone.startswith(TORCHVISION):
        return Description(size=224, interpolation="bilinear")
    if not backbone.startswith(TIMM):
        return Description(size=VGG_STRIDE)
    config = _timm_config(backbone.removeprefix(TIMM), origin)
    if config is None:
        return Description(size=224)
    interpolation = "bilinear" if config.interpolation == "bilinear" else "bicubic"
    return Description(size=config.input_size[-1], mean=config.mean, std=config.std, interpolation=interpolation)


def new_classifier(backbone: str, classes: Sequence[str], size: int, *, pretrained: bool) -> Classifier:
    """A classifier to train, with a fresh head."""
    network = build_network(backbone, len(classes), size)
    preprocessing = Preprocessing(size=size)
    if isinstance(network, Vgg) and pretrained:
        with _downloading(backbone):
            _load_vgg_features(network, backbone)
    elif backbone.startswith(TORCHVISION) and pretrained:
        raise InputError(
            f"--backbone {backbone}: torchvision's published weights are pickles, so they are not fetched. "
            "Give your own with --init, use a timm: backbone, or add --no-pretrained."
        )
    elif backbone.startswith(TIMM):
        from timm.data.config import resolve_model_data_config

        config = resolve_model_data_config(network)
        preprocessing = Preprocessing(size=size, mean=config["mean"], std=config["std"])
        if pretrained:
            network = _timm_network(backbone.removeprefix(TIMM), len(classes), size, "--backbone", pretrained=True)
    # The tag after the dot names starting weights, which are no part of the architecture.
    spec = ModelSpec(architecture=backbone.partition(".")[0], classes=tuple(classes), preprocessing=preprocessing)
    classifier = Classifier(network, spec)
    require_runs(classifier, "--backbone")
    return classifier


def require_runs(classifier: Classifier, origin: str) -> None:
    """Some timm networks accept only certain sizes, and say so only when they run."""
    size = classifier.spec.preprocessing.size
    try:
        with torch.no_grad():
            classifier.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise _wrong_size(origin, classifier.spec.architecture, size, error) from error


def _wrong_size(origin: str, name: str, size: int, error: Exception) -> InputError:
    return InputError(f"{origin}: {name} cannot take {size} px images ({brief(error)}). Use another --size.")


def _torchvision_network(name: str, classes: int, size: int, origin: str) -> nn.Module:
    from torchvision import models

    if name not in (known := models.list_models(models)):
        raise InputError(
            f"{origin}: torchvision has no classifier '{name}'.{suggest(name, known)} "
            "torchvision.models.list_models() gives the names."
        )
    sized: dict[str, dict[str, object]] = {"vit": {"image_size": size}, "maxvit": {"input_size": (size, size)}}
    try:
        with warnings.catch_warnings(action="ignore"):
            return models.get_model(name, num_classes=classes, **sized.get(name.partition("_")[0], {}))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise _wrong_size(origin, name, size, error) from error


def _timm_config(name: str, origin: str) -> Any:
    import timm

    # Only names in timm's registry: 'hf-hub:' or 'local-dir:' in a suspect's file must not fetch anything.
    tagged = "." in name
    if not timm.is_model(name) or ":" in name or (tagged and name not in _timm_tags(name)):
        hint = suggest(name, _timm_tags(name) or timm.list_models())
        raise InputError(f"{origin}: timm has no model '{name}'.{hint} timm.list_models() gives the names.")
    return timm.get_pretrained_cfg(name)


def _timm_network(name: str, classes: int, size: int, origin: str, *, pretrained: bool) -> nn.Module:
    import timm

    config = _timm_config(name, origin)
    options = {"img_size": size} if config and config.fixed_input_size else {}
    if not pretrained:
        try:
            return timm.create_model(name, num_classes=classes, **options)
        except (RuntimeError, AssertionError, ValueError, TypeError) as error:
            raise _wrong_size(origin, name, size, error) from error
    # Weights from elsewhere than the Hub are pickles.
    if not config or not config.hf_hub_id:
        raise InputError(f"{origin}: timm has no published weights for '{name}'. Add --no-pretrained.")
    with _downloading(TIMM + name):
        weights = _hub_weights(config.hf_hub_id)
        overlay = {"file": weights, "custom_load": False}
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=classes, **options)


def _timm_tags(name: str) -> list[str]:
    import timm

    return timm.list_models(name.partition(".")[0] + ".*", include_tags=True)


def _hub_weights(repository: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A cached file needs no network, and keeps later runs on the same weights.
    cached = try_to_load_from_cache(repository, "model.safetensors")
    return cached if isinstance(cached, str) else hf_hub_download(repository, "model.safetensors")


def _load_vgg_features(network: Vgg, name: str) -> None:
    # Read tensor by tensor: the file's own head has 120 million parameters.
    with safe_open(_hub_weights(f"timm/{name}.tv_in1k"), "pt") as file:
        weights = {key: file.get_tensor(f"features.{key}") for key in network.features.state_dict()}
    network.features.load_state_dict(weights)


@contextmanager
def _downloading(backbone: str) -> Iterator[None]:
    hub_log = logging.getLogger("huggingface_hub")
    level = hub_log.level
    hub_log.setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:  # The Hub client raises its HTTP library's errors as well as its own.
        raise MachineError(
            f"--backbone {backbone}: its pretrained weights could not be fetched from huggingface.co "
            f"({type(error).__name__}). Check the network, or train from scratch with --no-pretrained or "
            "--backbone compact."
        ) from error
    finally:
        hub_log.setLevel(level)
