"""Tensors from a file, and whether they fit a network."""

import argparse
import os
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_HEADER_BYTES, MAX_MODEL_BYTES
from ntlguard.data.classes import listing

GET_AGAIN = "Copy or download it again."
_PICKLES = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_SEALED = (b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----")
_NESTS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "weights", "module")

Tensors = dict[str, Tensor]


def is_safetensors(start: bytes) -> bool:
    # The file starts with its header's length, which can begin with any bytes, then the header's brace.
    return start[8:9] == b"{"


def is_pickle(start: bytes) -> bool:
    return not is_safetensors(start) and start.startswith(_PICKLES)


def read_tensors(path: Path, *, pickles: bool = False) -> tuple[Tensors, dict[str, str]]:
    """The tensors and the metadata. `pickles` admits what torch.save wrote, through PyTorch's restricted loader."""
    if pickles and is_pickle(read_start(path, 64, "model")):
        tensors, metadata = tensors_among(read_checkpoint(path)[1]), dict[str, str]()
    else:
        tensors, metadata = read_safetensors(path, pickles=pickles)
    require_finite(path, tensors)
    return tensors, metadata


def read_checkpoint(path: Path) -> tuple[object, Mapping[object, object]]:
    """All that torch.save wrote, and the part of it that holds the weights."""
    _require_readable(path, pickles=True)
    remedy = "Save the weights alone, with torch.save(model.state_dict(), ...)."
    try:
        # Training scripts often keep their parsed flags beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]), warnings.catch_warnings(action="ignore"):
            found = whole = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise anything.
        if isinstance(error, pickle.UnpicklingError) or "TorchScript" in str(error):
            raise InputError(f"{path}: it holds Python objects or code, which are never loaded.", remedy) from error
        raise _damaged(path, error) from error
    while isinstance(found, Mapping) and (nests := [n for n in _NESTS if isinstance(found.get(n), Mapping)]):
        found = found[nests[0]]
    if not isinstance(found, Mapping) or not tensors_among(found):
        raise InputError(f"{path}: it holds no weights, at the top or under {listing(_NESTS, 3)}.", remedy)
    return whole, found


def tensors_among(found: Mapping[object, object]) -> Tensors:
    """Those of PyTorch's quantised models as their integers."""
    tensors = {str(name): value.detach() for name, value in found.items() if isinstance(value, Tensor)}
    return {name: it.int_repr() if it.is_quantized else it.to_dense() for name, it in tensors.items()}


def require_unsealed(path: Path, start: bytes) -> None:
    if start.startswith(_SEALED):
        raise InputError(f"{path}: this file is sealed (encrypted with age).", "Give the model that is inside it.")


def require_finite(path: Path, tensors: Tensors) -> None:
    if broken := [name for name, it in tensors.items() if it.is_floating_point() and not it.float().isfinite().all()]:
        raise InputError(
            f"{path}: it has NaN or infinite weights (in {listing(broken, 3)}), so its answers mean nothing.",
            "Use an undamaged copy, or train again.",
        )


def _require_readable(path: Path, *, pickles: bool) -> None:
    start = read_start(path, 64, "model")
    require_unsealed(path, start)
    if is_pickle(start) and not pickles:
        raise InputError(
            f"{path}: this is a pickle or a zip archive, as torch.save writes. Pickles can run code, so they are not "
            "opened.",
            "Give a .safetensors model.",
        )
    if not is_pickle(start) and not is_safetensors(start):
        problem = "the file is empty or cut short" if len(start) < 9 else "this is not a safetensors file"
        raise InputError(f"{path}: {problem}.", f"Give a .safetensors {'or .pth ' if pickles else ''}model.")
    header = int.from_bytes(start[:8], "little") if is_safetensors(start) else 0
    if header > MAX_HEADER_BYTES or _unpacked_size(path, start) > MAX_MODEL_BYTES:
        raise InputError(
            f"{path}: past the limits for a model ({MAX_MODEL_BYTES >> 30} GiB, with a header of "
            f"{MAX_HEADER_BYTES >> 20} MiB), or damaged.",
            GET_AGAIN,
        )


def _unpacked_size(path: Path, start: bytes) -> int:
    if is_pickle(start) and zipfile.is_zipfile(path):
        try:
            with zipfile.ZipFile(path) as archive:
                return sum(member.file_size for member in archive.infolist())
        except zipfile.BadZipFile as error:
            raise _damaged(path, error) from error
    return os.path.getsize(path)


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: the model file is cut short or damaged ({brief(error)}).", GET_AGAIN)


def read_safetensors(path: Path, *, pickles: bool) -> tuple[Tensors, dict[str, str]]:
    """Finite or not. `pickles` is whether the caller would take one."""
    _require_readable(path, pickles=pickles)
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise _damaged(path, error) from error


def unwrapped(tensors: Tensors, network: nn.Module) -> Tensors:
    """Without what a wrapper put before every name: `module.` for DataParallel, `_orig_mod.`, `model.`."""
    expected = network.state_dict().keys()
    found = tensors
    while not found.keys() & expected and len({name.partition(".")[0] for name in found}) == 1 and "" not in found:
        found = {name.partition(".")[2]: tensor for name, tensor in found.items()}
    return found if found.keys() & expected else tensors


def misfits(tensors: Tensors, network: nn.Module) -> list[str]:
    """In words, and in the network's order."""
    expected, found = network.state_dict(), []
    for name, tensor in expected.items():
        if name in tensors and tensors[name].shape != tensor.shape:
            found.append(f"{name} is {list(tensors[name].shape)}, not {list(tensor.shape)}")
        elif name not in tensors and not name.endswith("num_batches_tracked"):  # Old checkpoints lack that counter.
            found.append(f"{name} is missing")
    return found + [f"{name[:80]} is extra" for name in tensors if name not in expected]


def other_class_count(tensors: Tensors, network: nn.Module, classes: int) -> int | None:
    """How many classes the tensors have, if that is all that keeps them from fitting."""
    expected = network.state_dict()
    pairs = [(tensor.shape, tensors[name].shape) for name, tensor in expected.items() if name in tensors]
    heads = [found for wanted, found in pairs if wanted[:1] == (classes,) and found and wanted[1:] == found[1:]]
    odd = [shape for shape in heads if shape[0] != classes]
    whole_head = len({shape[0] for shape in odd}) == 1 and any(len(shape) > 1 for shape in odd)
    return odd[0][0] if whole_head and len(odd) == len(misfits(tensors, network)) else None
