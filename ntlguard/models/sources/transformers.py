"""The image classifiers that the transformers library has code for. A repository's own code is never run."""

import io
import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from ntlguard.core.errors import InputError, NtlguardError, brief
from ntlguard.core.files import json_bytes
from ntlguard.core.limits import MAX_SIZE
from ntlguard.core.progress import muted, note
from ntlguard.core.spec import ModelSpec, Preprocessing
from ntlguard.formats.tensors import Tensors, saveable, tensors_of
from ntlguard.models.code import HOW_TO_NAME
from ntlguard.models.description import ModelOverrides, as_triple
from ntlguard.models.measuring import measured_preprocessing
from ntlguard.models.sources.base import ModelSource, SavedFolder, config_in, suffix

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
# Through these entries a configuration makes the library fetch or import something.
_NAMES_CODE = re.compile(r"^_|implementation|auto_map|^custom_|quantization|kernels|kernel_config|pretrained_backbone")
_HEADLESS = re.compile(r"[A-Z]\w*(ForObjectDetection|Model|WithProjection)")
_REWRITTEN = ("id2label", "label2id", "num_labels", "dtype", "torch_dtype")


class TransformersSource(ModelSource):
    names = ("transformers:NAME",)
    example = "transformers:mobilenet_v1"
    traced = True

    def build(self, backbone: str, classes: int, size: int, origin: str) -> nn.Module:
        kind, fields = suffix(backbone), _harmless((self.said.config or {}).get(CONFIG, {}))
        with _library(origin) as transformers:
            classifiers = transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
            if kind not in classifiers or kind == "timm_wrapper":
                raise InputError(
                    f"{origin}: transformers has no image classifier '{kind}', and a repository's code is never run.",
                    HOW_TO_NAME,
                )
            fields = {name: value for name, value in fields.items() if name not in ("model_type", *_REWRITTEN)}
            config = transformers.AutoConfig.for_model(kind, **fields, num_labels=classes)
            names = [classifiers[kind]] if isinstance(classifiers[kind], str) else classifiers[kind]
            config.architectures = [next((name for name in names if name in (config.architectures or ())), names[0])]
            automatic = transformers.AutoModelForImageClassification
            network = automatic.from_config(config, trust_remote_code=False, dtype=torch.float32)
            _keep_saved_names(network)
        return network

    def published(self, backbone: str, origin: str) -> ModelOverrides:
        return ModelOverrides(size=224)

    def start(self, backbone: str, classes: int, size: int, *, pretrained: bool) -> tuple[nn.Module, Preprocessing]:
        if pretrained:
            raise InputError(
                f"--backbone {backbone}: that name does not say which published weights are meant.",
                "Give their Hub id as --init, or add --no-pretrained.",
            )
        return super().start(backbone, classes, size, pretrained=False)

    def read_folder(self, folder: Path) -> SavedFolder | None:
        config = config_in(folder)
        if not isinstance(config.get("model_type"), str):
            return None
        with _library(str(folder)) as transformers:
            if not any("Classification" in name for name in config.get("architectures") or ["Classification"]):
                raise InputError(
                    f"{folder}: it is a {config['architectures'][0][:80]}, and no image classifier.",
                    "Give a model that has a head for its classes.",
                )
            files, size = {CONFIG: _harmless(config)}, config.get("image_size")
            seen = ModelOverrides(size=tuple(size) if isinstance(size, list) else size)
            if (folder / PROCESSOR).exists() or (folder / "processor_config.json").exists():
                processor = transformers.AutoImageProcessor.from_pretrained(
                    folder, trust_remote_code=False, local_files_only=True
                )
                files[PROCESSOR] = _harmless(json.loads(processor.to_json_string()))

                def transform(picture: object) -> Tensor:
                    return processor(images=picture, return_tensors="pt")["pixel_values"][0]

                seen = measured_preprocessing(transform, grey=config.get("num_channels") == 1, origin=str(folder))
            else:
                note(f"Warning: {folder} has no {PROCESSOR}, so its preprocessing is a guess.")
            labels = {int(number): str(name) for number, name in (config.get("id2label") or {}).items()}
        named = any(name != f"LABEL_{number}" for number, name in labels.items())
        files[CONFIG] = {name: value for name, value in files[CONFIG].items() if name not in _REWRITTEN}
        classes = tuple(labels[number] for number in sorted(labels)) if named else None
        return SavedFolder(
            folder,
            ModelOverrides(backbone=f"transformers:{config['model_type']}", config=files, classes=classes).over(seen),
        )

    def write_folder(self, network: Any, spec: ModelSpec) -> dict[str, bytes] | None:
        """Only with the image processor that it came with, which nothing here could make up."""
        files = spec.config or {}
        if PROCESSOR not in files:
            return None
        labels = dict(enumerate(spec.classes[-network.config.num_labels :]))
        config = {**files[CONFIG], "id2label": labels, "label2id": {name: number for number, name in labels.items()}}
        return {
            CONFIG: json_bytes(config),
            PROCESSOR: json_bytes(files[PROCESSOR]),
            "model.safetensors": safetensors.torch.save(tensors_of(network), {"format": "pt"}),
        }


def headless_in(folder: Path, config: dict[str, Any]) -> tuple[Callable[[Tensors], nn.Module], ModelOverrides] | None:
    """For a folder with a detector or an embedder of images: how to build it from tensors, and its input."""
    name = str((config.get("architectures") or [""])[0])
    if not isinstance(config.get("model_type"), str) or not _HEADLESS.fullmatch(name):
        return None
    with _library(str(folder)) as transformers:
        kind, fields = getattr(transformers, name, None), _harmless(config)
        if getattr(kind, "main_input_name", "") != "pixel_values" and not hasattr(kind, "get_image_features"):
            return None
        settings = transformers.AutoConfig.for_model(fields.pop("model_type"), **fields)
        said = config_in(folder, PROCESSOR)
        size = said.get("crop_size") or said.get("size") or config.get("image_size") or 224
        sides = list(size.values()) if isinstance(size, dict) else size if isinstance(size, list) else [size]
        mean, std = (as_triple(said[name]) if said.get(name) else None for name in ("image_mean", "image_std"))
        described = ModelOverrides(size=min(*filter(None, sides), MAX_SIZE), mean=mean, std=std)

    def build(tensors: Tensors) -> nn.Module:
        with _library(str(folder)), redirect_stderr(io.StringIO()), torch.random.fork_rng([]):
            torch.manual_seed(0)  # A layer that the file lacks, such as a pooler, must be the same each time.
            own = saveable(tensors)
            return getattr(transformers, name).from_pretrained(
                None, config=settings, state_dict=own, dtype=torch.float32
            )

    return build, described


@contextmanager
def _library(origin: str) -> Iterator[Any]:
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            f"{origin}: running this model needs transformers, which this Python lacks.",
            "Install ntlguard with its transformers extra: pip install '.[transformers]' in a clone.",
        ) from error
    try:
        with muted("transformers"), warnings.catch_warnings(action="ignore"):
            yield transformers
    except (NtlguardError, MemoryError):
        raise
    except Exception as error:  # A configuration can make the library raise anything.
        raise InputError(
            f"{origin}: transformers cannot use its configuration ({brief(error)}).",
            "Give a folder that transformers.pipeline loads, with no code of its own.",
        ) from error


def _harmless(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_harmless, value))
    if isinstance(value, dict):
        return {name: _harmless(member) for name, member in value.items() if not _NAMES_CODE.search(name)}
    return value


def _keep_saved_names(network: nn.Module) -> None:
    """The library renames or splits some tensors as it loads them, in each release anew. Its files are stable."""
    from transformers.core_model_loading import revert_weight_conversion

    state = network.state_dict()
    own = {id(tensor): name for name, tensor in state.items()}
    saved = {
        own[id(tensor)]: name
        for name, tensor in revert_weight_conversion(network, dict(state)).items()
        if id(tensor) in own
    }
    renamed = {name: new for name, new in saved.items() if new != name}
    # Saving the pieces with each entry's number as its value shows where the entries go.
    shapes = {name: tensor.shape for name, tensor in state.items() if name not in saved}
    numbers = _in_pieces(torch.arange(sum(shape.numel() for shape in shapes.values()), device="cpu"), shapes)
    joined = revert_weight_conversion(network, numbers) if shapes else {}
    layout = _SavedLayout(renamed, shapes, joined)
    network.register_state_dict_post_hook(partial(_as_saved, layout))
    network.register_load_state_dict_pre_hook(partial(_as_loaded, layout))


class _SavedLayout(NamedTuple):
    renamed: dict[str, str]
    pieces: dict[str, torch.Size]
    joined: dict[str, Tensor]
    """For each saved tensor that is made of pieces, its entries' places among theirs."""


def _as_saved(layout: _SavedLayout, module: nn.Module, state: dict[str, Any], prefix: str, *rest: object) -> None:
    _rename(layout.renamed, state, prefix)
    if layout.joined:
        entries = torch.cat([state.pop(prefix + name).flatten() for name in layout.pieces])
        state.update({prefix + name: entries[places] for name, places in layout.joined.items()})


def _as_loaded(layout: _SavedLayout, module: nn.Module, state: dict[str, Any], prefix: str, *rest: object) -> None:
    _rename({new: name for name, new in layout.renamed.items()}, state, prefix)
    if layout.joined and all(prefix + name in state for name in layout.joined):
        entries = torch.cat([state.pop(prefix + name).flatten() for name in layout.joined])
        places = torch.cat([parts.flatten() for parts in layout.joined.values()]).to(entries.device)
        pieces = _in_pieces(torch.empty_like(entries).index_copy(0, places, entries), layout.pieces)
        state.update({prefix + name: piece for name, piece in pieces.items()})


def _in_pieces(entries: Tensor, shapes: dict[str, torch.Size]) -> dict[str, Tensor]:
    pieces = entries.split([shape.numel() for shape in shapes.values()])
    return {name: piece.view(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}


def _rename(names: dict[str, str], state: dict[str, Any], prefix: str) -> None:
    state.update({prefix + new: state.pop(prefix + old) for old, new in names.items() if prefix + old in state})
