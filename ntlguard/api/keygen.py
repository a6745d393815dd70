"""Make a key ahead of training."""

import os

from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import PathLike, as_path, optional_path, require_free, write_atomic
from ntlguard.core.gitignore import keep_out_of_git
from ntlguard.keys.key import DEFAULT_PATCH, PATTERN_VERSION, PURPOSES, new_key, require_patch_and_size, write_key
from ntlguard.results.commands import KeygenResult


def keygen(
    out: PathLike,
    *,
    purpose: str = "ownership",
    patch: int = DEFAULT_PATCH,
    size: int = 32,
    preview: PathLike | None = None,
    force: bool = False,
    pattern_version: int | None = None,
) -> KeygenResult:
    """Make a key ahead of training. `train` and `authorize` otherwise make their own.

    Args:
        out: The key's file. An existing one is never replaced.
        purpose: `ownership` for `train`, or `authorization` for `authorize`.
        patch: The strength of its patches, from 1 to 255.
        size: The side of the model's input, in pixels.
        preview: Also draw, as this PNG file, how strong the patches look. It shows decoys, and is safe to share.
        force: Replace an existing preview.
        pattern_version: For an ownership key: 2 (the default), or 1 for the tiles that releases before 0.9.0 read.

    Returns:
        The files.

    Example:
        >>> key = ntlguard.keygen("key.json", size=64, preview="patch.png").key
    """
    require_choice("--purpose", purpose, PURPOSES)
    require_patch_and_size(patch, size)
    if pattern_version not in (None, 1, PATTERN_VERSION if purpose == "ownership" else 1):
        raise InputError(f"--pattern-version: an {purpose} key has no version {pattern_version}.", "Drop the flag.")
    key = new_key(purpose=purpose, pattern="keyed", patch=patch, size=size, version=pattern_version)
    path, picture = as_path(out), optional_path(preview)
    require_free(path, "--out", force=True)
    if os.path.lexists(path):
        raise InputError(f"--out {path}: this file exists, and a key never overwrites one.", "Choose another name.")
    if picture:
        from ntlguard.keys.preview import preview_png

        if picture.suffix.lower() != ".png" or picture.resolve() == path.resolve():
            raise InputError(
                f"--preview {picture}: the picture is a PNG file of its own.", "Give a name like patch.png."
            )
        require_free(picture, "--preview", force=force)
        write_atomic(picture, preview_png(patch, size, key.pattern_version))
    keep_out_of_git(path)
    write_key(path, key)
    return KeygenResult(key=path, purpose=purpose, patch=patch, size=size, preview=picture)
