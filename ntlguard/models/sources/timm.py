"""timm's classifiers."""

from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ntlguard.core.errors import InputError, suggest
from ntlguard.core.framing import Shape
from ntlguard.core.spec import ModelSpec, Preprocessing
from ntlguard.models.description import ModelOverrides
from ntlguard.models.sources import hub
from ntlguard.models.sources.base import ModelSource, SavedFolder, architecture_of, config_in, suffix, wrong_size
from ntlguard.models.sources.timm_folder import read_timm_folder, timm_folder_files


class TimmSource(ModelSource):
    names = ("timm:NAME",)
    example = "timm:test_vit"

    def build(self, backbone: str, classes: int, size: int, origin: str) -> nn.Module:
        name, shape = suffix(backbone), self.said.size or size
        config = _config(name, origin)
        try:
            return _create(name, config, classes, shape)
        except (RuntimeError, AssertionError, ValueError, TypeError) as error:
            raise wrong_size(origin, name, shape, error) from error

    def published(self, backbone: str, origin: str) -> ModelOverrides:
        config = _config(suffix(backbone), origin)
        if config is None:
            return ModelOverrides(size=224)
        interpolation = "bilinear" if config.interpolation == "bilinear" else "bicubic"
        return ModelOverrides(size=config.input_size[-1], mean=config.mean, std=config.std, interpolation=interpolation)

    def start(self, backbone: str, classes: int, size: int, *, pretrained: bool) -> tuple[nn.Module, Preprocessing]:
        from timm.data.config import resolve_model_data_config

        network, name = self.build(backbone, classes, size, "--backbone"), suffix(backbone)
        expected = resolve_model_data_config(network)
        if pretrained:
            config = _config(name, "--backbone")
            # Weights from elsewhere than the Hub are pickles.
            if not config or not config.hf_hub_id:
                raise InputError(f"--backbone: timm has no published weights for '{name}'.", "Add --no-pretrained.")
            with hub.fetching(backbone):
                overlay = {"file": hub.published_weights(config.hf_hub_id), "custom_load": False}
                network = _create(name, config, classes, size, pretrained=True, pretrained_cfg_overlay=overlay)
        return network, Preprocessing(size=size, mean=expected["mean"], std=expected["std"])

    def embed(self, network: Any, inputs: Tensor, classes: int) -> Tensor:
        return network.forward_head(network.forward_features(inputs), pre_logits=True)

    def read_folder(self, folder: Path) -> SavedFolder | None:
        config = config_in(folder)
        return read_timm_folder(folder, config) if "architecture" in config else None

    def write_folder(self, network: nn.Module, spec: ModelSpec) -> dict[str, bytes]:
        return timm_folder_files(network, spec)


def _create(name: str, config: Any, classes: int, size: int | Shape, **options: Any) -> nn.Module:
    import timm

    sized = {"img_size": size} if config and config.fixed_input_size else {}
    return timm.create_model(name, num_classes=classes, **sized, **options)


def _config(name: str, origin: str) -> Any:
    import timm

    tags = partial(timm.list_models, f"{architecture_of(name)}.*", include_tags=True)
    # Only names in timm's registry: 'hf-hub:' or 'local-dir:' in a suspect's file must not fetch anything.
    if not timm.is_model(name) or ":" in name or ("." in name and name not in tags()):
        hint = suggest(name, tags() or timm.list_models())
        raise InputError(f"{origin}: timm has no model '{name}'.{hint}", "timm.list_models() gives the names.")
    return timm.get_pretrained_cfg(name)
