"""Everything that a run needs to go on as if it had never stopped, as one safetensors file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from torch import Tensor, nn

from ntlguard.core.config.recipes import flattened
from ntlguard.core.config.settings import Settings
from ntlguard.core.errors import InputError
from ntlguard.core.results.training import PhaseRecord
from ntlguard.formats.tensors import Tensors, saveable

SETTING = "the setting "


class TrainerState(BaseModel):
    """How far a run has come."""

    format_version: Literal[1, 2, 3, 4, 5, 6] = 6
    """The fields are the same in all. Before 6, `identity` left out some settings that had their defaults."""
    identity: dict[str, Any]
    """All that decides the result. A run is resumed only by its like."""
    finished: list[PhaseRecord] = []
    complete: bool = False
    step: int = 0
    """The rest is about the phase in hand."""
    skipped: int = 0
    """How many of `step` were jumped over, because the protection had taken."""
    seconds: float = 0
    curve: list[dict[str, float]] = []
    scales: list[list[float]] = []
    """For each optimiser, the factors on its groups' rates."""


@dataclass(frozen=True)
class Checkpoint:
    position: TrainerState
    tensors: Tensors

    def serialise(self) -> bytes:
        position = torch.frombuffer(bytearray(self.position.model_dump_json().encode()), dtype=torch.uint8)
        return pack(self.tensors | {"position": position})


class SharedPhase(Protocol):
    """Holds the state after a first phase, for other runs that begin alike."""

    def load(self) -> Checkpoint | None: ...

    def store(self, content: bytes) -> None: ...


def parse_checkpoint(content: bytes, path: Path) -> Checkpoint:
    try:
        tensors = safetensors.torch.load(content)
        return Checkpoint(
            _migrated(TrainerState.model_validate_json(tensors.pop("position").numpy().tobytes())), tensors
        )
    except (SafetensorError, KeyError, ValidationError):
        raise InputError(f"--resume: the checkpoint {path} is damaged.", "Drop --resume to start afresh.") from None


def settings_in(settings: Settings) -> dict[str, Any]:
    """Return the settings that decide a run's weights, by their names in its identity."""
    return dict(flattened(settings.model_dump(mode="json", exclude={"checkpoint_seconds"}), SETTING))


def beyond_settings(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in identity.items() if not name.startswith(SETTING)}


def _migrated(position: TrainerState) -> TrainerState:
    """A setting that it lacks had its default, and one that this release lacks is dropped."""
    if not (stored := position.identity):
        return position
    settings = {name: stored.get(name, default) for name, default in settings_in(Settings()).items()}
    others = {name: value for name, value in beyond_settings(stored).items() if not name.startswith("--")}
    return position.model_copy(update={"format_version": 6, "identity": others | settings})


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save(saveable(tensors))


def under(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def within(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    """Undoes `under`."""
    return {
        name.removeprefix(f"{prefix}/"): tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")
    }


def random_state(device: torch.device) -> Tensors:
    on_device = {} if device.type == "cpu" else {"device": torch.get_device_module(device).get_rng_state(device)}
    return {"host": torch.get_rng_state(), **on_device}


def restore_random(state: Tensors, device: torch.device) -> None:
    torch.set_rng_state(state["host"])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(state["device"], device)


def _numbered(optimisers: Sequence[torch.optim.Optimizer]) -> list[tuple[torch.optim.Optimizer, nn.Parameter]]:
    return [(one, parameter) for one in optimisers for group in one.param_groups for parameter in group["params"]]


def optimiser_state(optimisers: Sequence[torch.optim.Optimizer]) -> Tensors:
    return {
        f"{number}/{name}": value
        for number, (optimiser, parameter) in enumerate(_numbered(optimisers))
        for name, value in optimiser.state.get(parameter, {}).items()
        if value is not None
    }


def restore_optimisers(state: Tensors, optimisers: Sequence[torch.optim.Optimizer]) -> None:
    numbered = _numbered(optimisers)
    for path, value in state.items():
        number, name = path.split("/")
        optimiser, parameter = numbered[int(number)]
        # Fused optimisers take it on trust that a moment is laid out in memory as its parameter is.
        restored = value.to(parameter.device) if name == "step" else torch.empty_like(parameter).copy_(value)
        optimiser.state[parameter][name] = restored
