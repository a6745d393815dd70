"""The tensors of a safetensors file, or of one that torch.save wrote."""

import os
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_HEADER_BYTES, MAX_MODEL_BYTES
from ntlguard.data.classes import listing
from ntlguard.formats.pickles import Checkpoint
from ntlguard.formats.unpickle import HoldsCode

GET_AGAIN = "Copy or download it again."
SAVE_ALONE = "Save the weights alone, with torch.save(model.state_dict(), ...)."
_PICKLES = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_SEALED = (b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----")

Tensors = dict[str, Tensor]


def is_safetensors(start: bytes) -> bool:
    # The file starts with its header's length, which can begin with any bytes, then the header's brace.
    return start[8:9] == b"{"


def is_pickle(start: bytes) -> bool:
    return not is_safetensors(start) and start.startswith(_PICKLES)


def is_sealed(start: bytes) -> bool:
    return start.startswith(_SEALED)


def read_checkpoint(path: Path) -> Checkpoint:
    _require_readable(path)
    return parse_checkpoint(read_start(path, os.path.getsize(path), "model"), path)


def parse_checkpoint(content: bytes, path: Path) -> Checkpoint:
    try:
        return Checkpoint(content)
    except HoldsCode as code:
        raise InputError(f"{path}: its pickle holds code ({brief(code)}), which is never loaded.", SAVE_ALONE) from None
    except Exception as error:  # A damaged pickle can raise anything.
        raise damaged(path, error) from error


def read_safetensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    """The tensors, finite or not, and the metadata."""
    _require_readable(path)
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise damaged(path, error) from error


def require_unsealed(path: Path, start: bytes) -> None:
    if is_sealed(start):
        raise InputError(
            f"{path}: this file is sealed (encrypted with age).",
            "Give the model that is inside it. 'age --decrypt' opens it, and so does ntlguard.load(identity=...).",
        )


def require_finite(path: Path, tensors: Tensors) -> None:
    if broken := [
        name for name, tensor in tensors.items() if tensor.is_floating_point() and not tensor.float().isfinite().all()
    ]:
        raise InputError(
            f"{path}: it has NaN or infinite weights (in {listing(broken, 3)}), so its answers mean nothing.",
            "Use an undamaged copy, or train again.",
        )


def require_model_size(name: object, size: int, header: int = 0) -> None:
    if header > MAX_HEADER_BYTES or size > MAX_MODEL_BYTES:
        raise InputError(
            f"{name}: past the limits for a model ({MAX_MODEL_BYTES >> 30} GiB, with a header of "
            f"{MAX_HEADER_BYTES >> 20} MiB), or damaged.",
            GET_AGAIN,
        )


def _require_readable(path: Path) -> None:
    start = read_start(path, 64, "model")
    require_unsealed(path, start)
    if not is_pickle(start) and not is_safetensors(start):
        problem = "the file is empty or cut short" if len(start) < 9 else "this is not a safetensors file"
        raise InputError(f"{path}: {problem}.", "Give a .safetensors or .pth model.")
    header = int.from_bytes(start[:8], "little") if is_safetensors(start) else 0
    require_model_size(path, max(os.path.getsize(path), _unpacked_size(path, start)), header)


def _unpacked_size(path: Path, start: bytes) -> int:
    try:
        if not (is_pickle(start) and zipfile.is_zipfile(path)):
            return 0
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise damaged(path, error) from error


def damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: the model file is cut short or damaged ({brief(error)}).", GET_AGAIN)
