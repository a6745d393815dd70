"""Why a model's file cannot be read, in the same words for every format."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from ntlguard.core.errors import InputError, NtlguardError, brief, is_out_of_memory
from ntlguard.core.limits import ANY_FILE_BYTES, EXPANSION, MAX_HEADER_BYTES, MAX_MODEL_BYTES

GET_AGAIN = "Copy or download it again."
SAVE_ALONE = "Save the weights alone, with torch.save(model.state_dict(), ...)."
_SEALED = (b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----")


class NoWeightsError(InputError):
    """The file is sound, and is no model. A search passes over it."""


def damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: the model file is cut short or damaged ({brief(error)}).", GET_AGAIN)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A damaged file can make a parser raise anything."""
    try:
        yield
    except Exception as error:
        if isinstance(error, NtlguardError) or is_out_of_memory(error):
            raise
        raise damaged(path, error) from error


def require_extra(path: Path, what: str, package: str, extra: str) -> None:
    if not find_spec(package):
        raise InputError(
            f"{path}: {what} needs {package}, which this Python lacks.",
            f"Install ntlguard with its {extra} extra: pip install '.[{extra}]' in a clone.",
        )


def require_model_size(name: object, size: int, header: int = 0, most: int | None = None) -> None:
    most = most or MAX_MODEL_BYTES
    if header > MAX_HEADER_BYTES or size > most:
        raise InputError(
            f"{name}: past the limits for a model ({most >> 30} GiB, with a header of "
            f"{MAX_HEADER_BYTES >> 20} MiB), or damaged.",
            GET_AGAIN,
        )


class Room:
    """What a file of some size may stand for. Compression, sparsity and shared bytes all let it stand for more."""

    def __init__(self, size: int) -> None:
        self._left = min(MAX_MODEL_BYTES, ANY_FILE_BYTES + EXPANSION * size)

    def has(self, size: int) -> bool:
        """Take this many bytes, if they are left."""
        fits = size <= self._left
        self._left -= size * fits
        return fits

    def take(self, size: int) -> None:
        if not self.has(size):
            raise ValueError(f"it stands for over {MAX_MODEL_BYTES >> 30} GiB, or far more than the file's size")


def is_sealed(start: bytes) -> bool:
    return start.startswith(_SEALED)


def require_unsealed(path: Path, start: bytes) -> None:
    if is_sealed(start):
        raise InputError(
            f"{path}: this file is sealed (encrypted with age).",
            "Give the model that is inside it. 'age --decrypt' opens it, and so does ntlguard.load(identity=...).",
        )
