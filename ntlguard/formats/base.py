"""A model of any architecture as it was given: its tensors, and a way to write others in the same form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from ntlguard.core.content import FileContent
from ntlguard.core.errors import InputError
from ntlguard.formats.bitsandbytes import bitsandbytes_layers
from ntlguard.formats.copies import Leftovers, require_no_copies, unchanged
from ntlguard.formats.packed import LazyTensors, Packed
from ntlguard.formats.refusals import Room
from ntlguard.formats.tensors import TensorInfo, Tensors, with_twins

Transform = Callable[[str, Tensor], Tensor]
"""From a tensor's name and values to those that are written. It returns the very tensor to leave it as it is."""

BESIDE, DECODED = "(beside) ", "(decoded) "
"""They start the names of those tensors of `ModelFormat.weights` that are not among its `tensors`."""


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
    called = "a converted model"
    """In messages."""
    has_sets = False
    """Whether a file may hold several sets of weights, among which `--weights` chooses."""
    has_own_names = False
    """Whether it renames and fuses tensors, so that another digest need not mean other weights."""
    metadata: Mapping[str, str] = {}
    configuration: Path | None = None
    """The folder that says how to build it, where that is not `path`."""
    head: str | None = None
    """The weights of its last layer, where the file shows which those are."""
    # A reader that finds these as it parses sets them.
    _packed: Mapping[str, Packed] | None = None
    _undecoded = 0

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
    def write(self, out: Path, transform: Transform) -> Mapping[Path, FileContent]:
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

    @property
    def gives_features(self) -> bool:
        """Whether the file shows that its output is no score of its last layer."""
        return False

    @cached_property
    def tensors(self) -> Tensors:
        return {name: self.read(name) for name in self.index()}

    def files(self, changes: Mapping[str, Tensor], out: Path) -> Mapping[Path, FileContent]:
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

    def sources(self) -> list[Path]:
        """List the files that its weights are read from."""
        return [self.path]

    def require_markable(self) -> None:
        """Refuse now a model that `write` cannot write at all."""
        self.require_no_code()

    def require_no_code(self) -> None:
        """Refuse a file that would run code if it were loaded in the usual way. Only a test of its weights reads it."""
        return None

    def weights(self, *, beside: bool) -> LazyTensors:
        """Return what a test compares. `beside` adds the other sets of weights."""
        packed, others = self.packed(), self.other_weights() if beside else {}
        members: dict[str, Tensor | Packed] = {
            name: tensor for name, tensor in self.plain().items() if name not in packed
        }
        members |= {DECODED + name: member for name, member in packed.items()}
        return LazyTensors(members | {BESIDE + name: tensor for name, tensor in others.items()}, self.path)

    def plain(self) -> Tensors:
        """Return the tensors that need no decoding."""
        return self.tensors

    def packed(self) -> Mapping[str, Packed]:
        """Return the weights that do. One with the name of a plain tensor takes its place."""
        return bitsandbytes_layers(self.tensors) if self._packed is None else self._packed

    def other_weights(self) -> Tensors:
        """Those that lie beside the chosen set, and are not an optimiser's."""
        return {}

    @property
    def undecoded(self) -> int:
        """About how many more values it holds, in a form that is not read."""
        return self._undecoded


class LoadedModel(ModelFormat):
    """A format whose reader sets `tensors` all at once."""

    def index(self) -> Mapping[str, TensorInfo]:
        return {name: TensorInfo(tuple(tensor.shape), tensor.dtype) for name, tensor in self.tensors.items()}

    def read(self, name: str) -> Tensor:
        return self.tensors[name]

    def _changes_by(self, transform: Transform) -> Tensors:
        written = {name: transform(name, tensor) for name, tensor in self.tensors.items()}
        return {name: tensor for name, tensor in written.items() if tensor is not self.tensors[name]}


class ReadOnlyModel(LoadedModel):
    """A format that models are converted to. It is tested, and never marked."""

    has_own_names = True

    def __init__(self, path: Path, members: Mapping[str, Tensor | Packed], size: int, undecoded: int = 0) -> None:
        """`size` is that of its files."""
        self.path, self._undecoded = path, undecoded
        self.tensors, self._packed = split_packed(members, size)

    def require_markable(self) -> None:
        raise InputError(
            f"{self.path}: {self.called} can be verified, but not marked.",
            "Mark the model that it was made from, and convert that again. The mark outlasts the conversion.",
        )

    def write(self, out: Path, transform: Transform) -> Mapping[Path, FileContent]:
        self.require_markable()
        return {}


def split_packed(members: Mapping[str, Tensor | Packed], size: int) -> tuple[Tensors, dict[str, Packed]]:
    """Many tensors may lie on the same few bytes, so this also refuses far more values than a file of this size has."""
    Room(size).take(4 * sum(member.numel() for member in members.values()))
    plain = {name: member for name, member in members.items() if isinstance(member, Tensor)}
    return plain, {name: member for name, member in members.items() if isinstance(member, Packed)}


def path_of(model: Path | nn.Module) -> Path:
    """For messages, and for a private folder beside it. Nothing lies at a module's."""
    return Path(f"<{type(model).__name__}>") if isinstance(model, nn.Module) else model
