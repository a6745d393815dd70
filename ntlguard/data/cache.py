"""Image files, decoded once into a file that is mapped into memory. Only new and changed files are decoded again."""

import hashlib
import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from platformdirs import user_cache_path

from ntlguard.core.errors import MachineError
from ntlguard.core.files import as_path, writing
from ntlguard.core.framing import Framing, Shape
from ntlguard.core.progress import progress
from ntlguard.data.images import UnreadableImage, decode

Fit = Callable[[NDArray[np.uint8], Framing], NDArray[np.uint8]]

# Raise this whenever decoding or framing gives other pixels.
_VERSION = 2
_ENTRY = np.dtype([("file", "S32"), ("picture", "S32")])
_FILES_PER_ROUND = 256
_MOST_THREADS = 16
_MOST_BYTES_IN_MEMORY = 2**25


def cache_folder() -> Path:
    return as_path(os.environ.get("NTLGUARD_CACHE") or user_cache_path("ntlguard"))


@dataclass(frozen=True)
class Decoded:
    pixels: NDArray[np.uint8]
    """N x size x size x 3, on disk."""
    digests: NDArray[np.bytes_]
    """Of each picture before it was resized."""
    problems: list[str]


def picture_digest(picture: NDArray[np.uint8]) -> bytes:
    """Of the pixels and not of the file, so that it is the same however the picture was saved."""
    digest = hashlib.sha256(str(picture.shape).encode())
    digest.update(np.ascontiguousarray(picture).data)
    return digest.hexdigest()[:32].encode()


def decode_all(name: str, files: Sequence[str], framing: Framing, fit: Fit) -> Decoded:
    """`name` stands for this list from one run to the next, so that a new cache file replaces the last."""
    identity = repr((_VERSION, name, framing.framing.model_dump())).encode()
    path = private_cache("pixels") / f"{hashlib.sha256(identity).hexdigest()[:32]}.pixels"
    states = np.fromiter(map(file_state, files), "S32", len(files))
    problems = []
    with writing(path), FileLock(path.with_suffix(".lock")):
        pixels, entries = _open(path, framing.shape)
        if not np.array_equal(entries["file"], states):
            scratch = path.with_suffix(".part")
            try:
                problems = _build(scratch, files, states, (pixels, entries), framing, fit)
                del pixels  # Windows cannot replace a file that is mapped.
                scratch.replace(path)
            finally:
                scratch.unlink(missing_ok=True)
            pixels, entries = _open(path, framing.shape)
    return Decoded(pixels, entries["picture"], problems)


def blank(*shape: int) -> NDArray[np.uint8]:
    """An array to fill. A large one lives in a nameless file, so that memory does not grow with the data."""
    count = int(np.prod(shape))
    if count <= _MOST_BYTES_IN_MEMORY:
        return np.empty(shape, np.uint8)
    folder = private_cache("pixels")
    with writing(folder), tempfile.TemporaryFile(dir=folder) as file:
        # Writing to a mapped file on a full disk kills the process.
        require_space(folder, count)
        return np.memmap(file, np.uint8, "w+", shape=shape)


def private_cache(name: str) -> Path:
    """A folder in the cache for copies of the user's images."""
    folder = cache_folder() / name
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def require_space(folder: Path, count: int) -> None:
    if (free := shutil.disk_usage(folder).free) < count:
        raise MachineError(
            f"{folder}: the images need {count / 10**6:,.0f} MB, and {free / 10**6:,.0f} MB are free.",
            "Free some space, or point NTLGUARD_CACHE to a larger disk.",
        )


def file_state(file: str) -> bytes:
    try:
        found = os.stat(file)
    except OSError:
        return b"absent"
    # Copying tools put the time of modification back, but cannot set the time of change.
    facts = file, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32].encode()


def _open(path: Path, shape: Shape) -> tuple[NDArray[np.uint8], NDArray[np.void]]:
    """The file holds every image's pixels, then every image's entry."""
    image_bytes = 3 * math.prod(shape)
    count, rest = divmod(path.stat().st_size if path.exists() else 0, image_bytes + _ENTRY.itemsize)
    if rest or not count:
        return np.empty((0, *shape, 3), np.uint8), np.empty(0, _ENTRY)
    entries = np.fromfile(path, _ENTRY, offset=count * image_bytes)
    return np.memmap(path, np.uint8, "r", shape=(count, *shape, 3)), entries


def _build(
    path: Path,
    files: Sequence[str],
    states: NDArray[np.bytes_],
    earlier: tuple[NDArray[np.uint8], NDArray[np.void]],
    framing: Framing,
    fit: Fit,
) -> list[str]:
    """A file that cannot be read gets an empty entry, so that the work on the others is kept."""
    earlier_pixels, earlier_entries = earlier
    known = {state: row for row, state in enumerate(earlier_entries["file"].tolist())}
    entries, problems = np.zeros(len(files), _ENTRY), {}
    image_bytes = 3 * math.prod(framing.shape)

    def pixels_of(index: int) -> bytes:
        if (row := known.get(states[index])) is not None:
            entries[index] = earlier_entries[row]
            return earlier_pixels[row].tobytes()
        try:
            picture = decode(Path(files[index]))
        except UnreadableImage as error:
            problems[index] = f"{files[index]} ({error})"
            return bytes(image_bytes)
        entries[index] = states[index], picture_digest(picture)
        return fit(picture, framing).tobytes()

    path.unlink(missing_ok=True)
    require_space(path.parent, len(files) * (image_bytes + _ENTRY.itemsize))
    # Pillow and torch let go of the interpreter's lock, and threads need no guard in the user's script.
    # The decoder's own filter of warnings is not safe across threads, so one is put around them all.
    with (
        warnings.catch_warnings(action="ignore"),
        ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads,
        progress("decoding", len(files), brief=True) as advance,
        path.open("wb") as file,
    ):
        for start in range(0, len(files), _FILES_PER_ROUND):
            indices = range(start, min(start + _FILES_PER_ROUND, len(files)))
            file.writelines(threads.map(pixels_of, indices))
            advance(len(indices))
        file.write(entries.tobytes())
        file.flush()
        os.fsync(file.fileno())
    return [problems[index] for index in sorted(problems)]
