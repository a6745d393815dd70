"""Make a key ahead of training."""

import os

from ntlguard.api._command import takes
from ntlguard.api.flags.ownership import KeygenFlags
from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import as_path, optional_path, require_free, write_atomic
from ntlguard.core.gitignore import keep_out_of_git
from ntlguard.core.results.commands import KeygenResult
from ntlguard.vault.keys.key import PURPOSES, new_key, require_patch_and_size, write_key


@takes(KeygenFlags)
def keygen(flags: KeygenFlags) -> KeygenResult:
    """Make a key ahead of training. `train` and `authorize` otherwise make their own.

    Returns:
        The files.

    Example:
        >>> key = ntlguard.keygen("key.json", size=64, preview="patch.png").key
    """
    require_choice("--purpose", flags.purpose, PURPOSES)
    require_patch_and_size(flags.patch, flags.size)
    key = new_key(purpose=flags.purpose, pattern="keyed", patch=flags.patch, size=flags.size)
    path, picture = as_path(flags.out), optional_path(flags.preview)
    require_free(path, "--out", force=True)
    if os.path.lexists(path):
        raise InputError(f"--out {path}: this file exists, and a key never overwrites one.", "Choose another name.")
    if picture:
        from ntlguard.vault.keys.preview import preview_png

        if picture.suffix.lower() != ".png" or picture.resolve() == path.resolve():
            raise InputError(
                f"--preview {picture}: the picture is a PNG file of its own.", "Give a name like patch.png."
            )
        require_free(picture, "--preview", force=flags.force)
        write_atomic(picture, preview_png(flags.patch, flags.size, key.pattern_version))
    keep_out_of_git(path)
    write_key(path, key)
    return KeygenResult(key=path, purpose=flags.purpose, patch=flags.patch, size=flags.size, preview=picture)
