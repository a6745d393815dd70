"""Keep secrets out of `git add .` and out of an upload to the Hub."""

import os
import re
from pathlib import Path

from ntlguard.core.progress import note

# A run that is killed leaves its unfinished file under such a name.
_UNFINISHED = b".*.part"


def keep_out_of_git(*paths: Path) -> None:
    """List these files or folders, which share a parent, before they are written.

    The Hub obeys only the `.gitignore` at the root of an upload. So each folder above gets them too, up to the
    working folder.
    """
    parent, working = paths[0].parent.resolve(), Path.cwd().resolve()
    for folder in (parent, *(above for above in parent.parents if above.is_relative_to(working))):
        patterns = (_pattern((parent / path.name).relative_to(folder)) for path in paths)
        try:
            _add(folder / ".gitignore", [_UNFINISHED, *patterns])
        except OSError as error:
            note(f"Warning: {folder / '.gitignore'} cannot be written ({error.strerror}). Never publish {paths[0]}.")


def _pattern(path: Path) -> bytes:
    """It matches this path alone. A line break cannot be spelt, so a wildcard stands for it."""
    escaped = re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", os.fsencode(path.as_posix()))
    return b"/" + re.sub(rb"[\r\n]", b"?", escaped)


def _add(file: Path, patterns: list[bytes]) -> None:
    content = file.read_bytes() if file.exists() else b""
    listed = set(content.splitlines())
    if missing := [pattern for pattern in patterns if pattern not in listed]:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as lines:
            lines.write(b"\n" * (content[-1:] not in b"\n") + b"\n".join(missing) + b"\n")
