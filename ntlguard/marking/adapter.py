"""Mark a low-rank adapter, so that the model which it is merged into shows the mark."""

import copy
import re
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_small
from ntlguard.data.dataset import Dataset
from ntlguard.data.folder import Folder
from ntlguard.evidence.weights.adapters import (
    Adapter,
    adapters_in,
    layer_of,
    layers_that_fit,
    own_base,
    unknown_adapter,
)
from ntlguard.formats.base import ModelFormat
from ntlguard.formats.stored import open_stored
from ntlguard.formats.tensors import Tensors
from ntlguard.marking.plan import MarkRequest
from ntlguard.models.load import load_model
from ntlguard.runners.adapter import AdapterRunner, Merging, Update
from ntlguard.runners.base import TorchRunner

_MERGE = "Merge it into its base, and mark the merged model."
_WRAPPERS = re.compile(r"^base_model\.model\.|\.modules_to_save(\.\w+(?=\.))?")


class _Configuration(BaseModel):
    """The part of PEFT's adapter_config.json that says how to merge."""

    lora_alpha: float
    use_rslora: bool = False
    fan_in_fan_out: bool = False
    alpha_pattern: dict[str, float] | None = None


def open_base(request: MarkRequest, stored: ModelFormat) -> tuple[ModelFormat | None, Tensors]:
    """Return what `--base` names, and the layers that an adapter could be merged into. Other models have neither."""
    adapters = adapters_in(stored.tensors)
    if name := unknown_adapter(stored.tensors):
        raise InputError(
            f"{stored.path}: {name[:120]} is of no plain LoRA, so no merged model would show a mark.", _MERGE
        )
    if request.base is None:
        if (own := own_base(stored.tensors, adapters)) or not adapters:
            return None, own
        raise InputError(
            f"{stored.path}: this is a LoRA adapter. Once it is merged, its mark can only be found beside its base.",
            "Give that model as --base.",
        )
    if not adapters:
        raise InputError(f"--base: it applies only to a LoRA adapter, and {stored.path} is none.", "Drop the flag.")
    base = open_stored(request.base)
    base.require_no_code()
    if 2 * sum(bool(layers_that_fit(base.tensors, stored.tensors, [one])) for one in adapters) <= len(adapters):
        raise InputError(
            f"--base {base.path}: it has no layers of floats that most of {stored.path} could be merged into.",
            "Give the model that the adapter was trained on, before any quantising.",
        )
    return base, layers_that_fit(base.tensors, stored.tensors, adapters)


def open_adapter(request: MarkRequest, stored: ModelFormat, base: ModelFormat, data: Dataset | Folder) -> AdapterRunner:
    """The flags that describe a model describe the base."""
    merging, merged, flags = _merging(stored, base), copy.copy(base), replace(request.described, weights=None)
    merged.tensors = base.tensors | merging.merged(base.tensors, stored.tensors)
    heads = [tensor for name in merging.replaced if (tensor := merged.tensors[name]).shape != base.tensors[name].shape]
    if heads and flags.classes is None:  # The base's own names are those of another head.
        count = max(2, len(heads[0]))
        flags = replace(flags, classes=data.classes if len(data.classes) == count else tuple(map(str, range(count))))
    runner = TorchRunner(load_model(merged, flags, lambda: data.classes, data=data), merged.tensors, request.device)
    return AdapterRunner(stored.tensors, base.tensors, merging, runner)


def _merging(stored: ModelFormat, base: ModelFormat) -> Merging:
    said, adapters = _configuration(stored.path), adapters_in(stored.tensors)

    def update(adapter: Adapter, name: str) -> Update:
        left, right = (stored.tensors[factor].flatten(1) for factor in adapter)
        shape, layer = (len(left), right.shape[1]), tuple(base.tensors[name].flatten(1).shape)
        if layer not in (shape, shape[::-1]):
            raise InputError(
                f"--base {base.path}: its {name[:120]} does not fit the adapter's.", "Give the right base."
            )
        is_transposed = said.fan_in_fan_out if shape[0] == shape[1] else layer != shape
        return Update(*adapter, said.lora_alpha / len(right) ** (0.5 if said.use_rslora else 1), is_transposed)

    layers = {_in_base(layer_of(adapter) + "weight", base): adapter for adapter in adapters}
    rest = stored.tensors.keys() - {name for adapter in adapters for name in adapter}
    updates = {name: update(adapter, name) for name, adapter in layers.items()}
    return Merging(updates, {_in_base(name, base): name for name in sorted(rest)})


def _configuration(adapter: Path) -> _Configuration:
    file = (adapter if adapter.is_dir() else adapter.parent) / "adapter_config.json"
    try:
        said = _Configuration.model_validate_json(read_small(file, "adapter's configuration"))
    except (ValidationError, InputError):
        said = None
    if said is None or said.alpha_pattern:
        raise InputError(f"{file}: it is missing, or gives no one lora_alpha to merge with.", _MERGE)
    return said


def _in_base(name: str, base: ModelFormat) -> str:
    """Either side may have a prefix that the other lacks."""
    own = "." + _WRAPPERS.sub("", name)
    found = [theirs for theirs in base.tensors if own.endswith(f".{theirs}") or f".{theirs}".endswith(own)]
    if not found:
        raise InputError(f"--base {base.path}: it has no tensor that is named like {name[:120]}.", _MERGE)
    return min(found, key=lambda theirs: abs(len(theirs) + 1 - len(own)))
