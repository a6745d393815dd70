"""Which of a file's tensors is which of a network's, whatever a training script put around them."""

import re
from collections import Counter
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ntlguard.formats.tensors import Tensors

# DataParallel and torch.compile, which may also wrap a part of a network.
_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module|_orig_mod)\.")
_BESIDE = re.compile(r"loss|criterion|metric|acc|conf|queue|mean|std", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class StateDictMapping:
    tensors: Tensors
    """By the network's names."""
    names: dict[str, str]
    """For each of those, its name in the file."""
    extra: list[str]
    """Those in the file that seem to be layers which the network lacks."""
    unused: list[str]
    """All that the network has no place for."""
    prefixes: list[str]
    """The one that was dropped from each name, and then any others under which the file fits as well."""

    def misfits(self, network: nn.Module) -> list[str]:
        """In words, and in the network's order."""
        found = []
        for name, tensor in _state(network).items():
            if name in self.tensors and not is_lazy(tensor) and self.tensors[name].shape != tensor.shape:
                found.append(f"{name} is {list(self.tensors[name].shape)}, not {list(tensor.shape)}")
            elif name not in self.tensors and not name.endswith("num_batches_tracked"):  # Old checkpoints lack it.
                found.append(f"{name} is missing")
        return found

    def other_outputs(self, network: nn.Module, outputs: int) -> int | None:
        """How many outputs the tensors have, if that is all that keeps them from fitting."""
        shapes = (
            (tensor.shape, self.tensors[name].shape)
            for name, tensor in _state(network).items()
            if name in self.tensors and not is_lazy(tensor)
        )
        heads = [found for wanted, found in shapes if wanted[:1] == (outputs,) and found and wanted[1:] == found[1:]]
        odd = [shape for shape in heads if shape[0] != outputs]
        whole_head = len({shape[0] for shape in odd}) == 1 and any(len(shape) > 1 for shape in odd)
        return odd[0][0] if whole_head and len(odd) == len(self.misfits(network)) else None


def fit_to(network: nn.Module, stored: Tensors) -> StateDictMapping:
    state = _state(network)
    tensors, in_file = _unpruned(stored) if not any(name.endswith("_orig") for name in state) else (stored, {})
    # A library may keep a tensor under another name than it saves it by.
    by_identity = {id(tensor): name for name, tensor in state.items()}
    held = {**dict(network.named_parameters()), **dict(network.named_buffers())}
    known = {_bare(name): by_identity[id(tensor)] for name, tensor in held.items() if id(tensor) in by_identity}
    known |= {_bare(name): name for name in state}
    bare = {name: _bare(name) for name in tensors}
    counts = Counter(name[:start] for name in bare.values() for start in _starts(name) if name[start:] in known)
    prefixes = [prefix for prefix, count in counts.items() if count == max(counts.values())] or [""]
    inside = {name: short.removeprefix(prefixes[0]) for name, short in bare.items() if short.startswith(prefixes[0])}
    names = {known[short]: name for name, short in inside.items() if short in known}
    # A file may hold a tied tensor under only one of its names.
    saved = {id(state[own]): name for own, name in names.items()}
    names |= {own: saved[id(tensor)] for own, tensor in state.items() if own not in names and id(tensor) in saved}
    children, unsaved = {name.partition(".")[0] for name in known}, set(map(_bare, held))
    return StateDictMapping(
        tensors={own: tensors[name] for own, name in names.items()},
        names={own: in_file.get(name, name) for own, name in names.items()},
        extra=[
            name
            for name, short in inside.items()
            if short not in known and short not in unsaved and _is_layer(short, tensors[name], children)
        ],
        unused=[name for name in tensors if inside.get(name) not in known],
        prefixes=prefixes,
    )


def _state(network: nn.Module) -> Tensors:
    return {name: tensor for name, tensor in network.state_dict(keep_vars=True).items() if isinstance(tensor, Tensor)}


def _bare(name: str) -> str:
    return _WRAPPERS.sub("", name)


def _starts(name: str) -> list[int]:
    return [0, *(dot.end() for dot in re.finditer(r"\.", name))]


def _is_layer(name: str, tensor: Tensor, children: set[str]) -> bool:
    """Whether it is a layer, and not a counter, a metric's state or a loss's weights."""
    top = name.partition(".")[0]
    if not tensor.is_floating_point() or name.endswith(("total_ops", "total_params")):
        return False
    return (tensor.numel() > 1 and top in children) or (tensor.ndim > 1 and not _BESIDE.search(top))


def _unpruned(tensors: Tensors) -> tuple[Tensors, dict[str, str]]:
    """torch.nn.utils.prune keeps each weight as an original and a mask. Also returns each original's name."""
    originals = {name[:-5]: name for name in tensors if name.endswith("_orig") and f"{name[:-5]}_mask" in tensors}
    originals = {
        name: original
        for name, original in originals.items()
        if tensors[original].shape == tensors[f"{name}_mask"].shape
    }
    folded = {f"{name}_{part}" for name in originals for part in ("orig", "mask")}
    products = {name: tensors[original] * tensors[f"{name}_mask"] for name, original in originals.items()}
    return {name: tensor for name, tensor in tensors.items() if name not in folded} | products, originals
