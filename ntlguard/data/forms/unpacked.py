"""A folder in the cache for the images that an archive or a table holds."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from ntlguard.core.errors import InputError
from ntlguard.core.files import place_folder, writing
from ntlguard.core.limits import MAX_DATA_BYTES, MAX_FOLDER_IMAGES
from ntlguard.data.cache import file_state, private_cache, require_space


def require_within_limits(size: int, files: int, origin: str) -> None:
    if size > MAX_DATA_BYTES or files > MAX_FOLDER_IMAGES:
        raise InputError(
            f"{origin}: it unpacks to over {MAX_DATA_BYTES >> 30} GiB or {MAX_FOLDER_IMAGES:,} files.",
            "Use fewer images, or give them as a folder.",
        )


def unpacked(files: Sequence[Path], size: int, unpack: Callable[[Path], None]) -> Path:
    """`unpack` fills it, unless that was done since the files last changed. It then replaces the earlier one."""
    cache = private_cache("unpacked") / _digest([str(file).encode(errors="surrogateescape") for file in files])
    folder = cache / _digest([file_state(str(file)) for file in files])
    with writing(cache), FileLock(cache.with_suffix(".lock")):
        if not folder.exists():
            shutil.rmtree(cache, ignore_errors=True)
            require_space(cache.parent, size)
            scratch = cache / "part"
            scratch.mkdir(parents=True)
            try:
                unpack(scratch)
                place_folder(scratch, folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder


def _digest(parts: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
