"""A model of any architecture as it was given: its tensors, and a way to write others in the same form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ntlguard.formats.copies import Leftovers, require_no_copies, unchanged
from ntlguard.formats.tensors import with_twins
from ntlguard.formats.weights import Tensors

Transform = Callable[[str, Tensor], Tensor]
"""From a tensor's name and values to those that are written. It returns the very tensor to leave it as it is."""


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


class Input(NamedTuple):
    dtype: str
    """NumPy's name for it."""
    shape: Sequence[int | None]
    """None stands for a length that is free."""


class Session(Protocol):
    """A format's own runtime, on one model."""

    inputs: Sequence[Input]
    metadata: Mapping[str, str]

    def run(self, array: Any) -> list[Any]:
        """Return every output for this NumPy array."""


class ModelFormat(ABC):
    """A subclass is a format, and an instance is one model in it."""

    suffixes: tuple[str, ...]
    """Those that a file written from it may have, the usual one first. A folder has none."""
    has_sets = False
    """Whether a file may hold several sets of weights, among which `--weights` chooses."""
    has_own_names = False
    """Whether it renames and fuses tensors, so that another digest need not mean other weights."""
    metadata: Mapping[str, str] = {}
    configuration: Path | None = None
    """The folder that says how to build it, where that is not `path`."""
    head: str | None = None
    """The weights of its last layer, where the file shows which those are."""

    def __init__(self, path: Path, weights: str | None = None) -> None:
        self.path = path

    @classmethod
    def accepts(cls, path: Path) -> bool:
        """Whether this file or folder, which exists, is of this format. Go by its content where that tells."""
        return False

    @abstractmethod
    def index(self) -> Mapping[str, TensorInfo]:
        """List its tensors, in PyTorch's layout."""

    @abstractmethod
    def read(self, name: str) -> Tensor: ...

    @abstractmethod
    def write(self, out: Path, transform: Transform) -> dict[Path, bytes]:
        """Return the files of the model at `out`, with each tensor transformed and all else as it was."""

    def session(self, changes: Mapping[str, Tensor] | None = None) -> Session | None:
        """Start the format's own runtime, with these tensors changed. None: only PyTorch can run it.

        With `changes`, a format that knows its `head` adds the head's input as a last output.
        """
        return None

    def skeleton(self) -> bytes | None:
        """Return what a reference must keep, beside the tensors, to run the model again. None: it cannot."""
        return None

    @property
    def ends_in_sigmoid(self) -> bool:
        """Whether a single output is a probability, and not a logit."""
        return False

    @cached_property
    def tensors(self) -> Tensors:
        return {name: self.read(name) for name in self.index()}

    def files(self, changes: Mapping[str, Tensor], out: Path) -> dict[Path, bytes]:
        return self.write(out, lambda name, tensor: changes.get(name, tensor))

    def targets(self, out: Path) -> list[Path]:
        return [out]

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        """Refuse now what `files` could not do for these tensors, and warn of what it does less well."""
        changed = with_twins({name: self.tensors[name] for name in names}, self.tensors)
        require_no_copies(self.path, self.tensors, names, self.leftovers(changed, out))
        return []

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        """All the numbers that `files` leaves as they are, when these tensors change."""
        return unchanged(self.tensors, changed)

    def changed(self, changes: Mapping[str, Tensor]) -> Tensors:
        return {**self.tensors, **changes}

    def other_weights(self) -> Tensors:
        """Those that lie beside the chosen set, and are not an optimiser's."""
        return {}

    @property
    def undecoded(self) -> int:
        """About how many more values it holds, in a form that is not read."""
        return 0


class LoadedModel(ModelFormat):
    """A format whose reader sets `tensors` all at once."""

    def index(self) -> Mapping[str, TensorInfo]:
        return {name: TensorInfo(tuple(tensor.shape), tensor.dtype) for name, tensor in self.tensors.items()}

    def read(self, name: str) -> Tensor:
        return self.tensors[name]

    def _changes_by(self, transform: Transform) -> Tensors:
        written = {name: transform(name, tensor) for name, tensor in self.tensors.items()}
        return {name: tensor for name, tensor in written.items() if tensor is not self.tensors[name]}


def path_of(model: Path | nn.Module) -> Path:
    """For messages, and for a private folder beside it. Nothing lies at a module's."""
    return Path(f"<{type(model).__name__}>") if isinstance(model, nn.Module) else model
