"""Reading small files, and writes that never leave half a file."""

import errno
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import chardet
from pydantic import BaseModel, ValidationError

from ntlguard.core.content import FileContent, Piece, pieces_of
from ntlguard.core.errors import InputError, MachineError, first_problem
from ntlguard.core.limits import MAX_TEXT_BYTES

PathLike = str | os.PathLike[str]
Document = TypeVar("Document", bound=BaseModel)

# What Git, the Hub's client and file managers put into a folder, and what a killed run left, which is swept away.
_HARMLESS = re.compile(r"\.git\w*|\.cache|\.DS_Store|\.\w+\.part")
_LFS_POINTER = b"version https://git-lfs"
# What editors and spreadsheets write. Among all that there are, a few short names are often taken for a rare one.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be",
    "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp932", "cp949", "gb18030", "big5hkscs",
)  # fmt: skip
# The likeliest encoding is sure if it is this many times as likely as any that gives other letters.
_CLEAR_LEAD = 5
_WRITTEN_AT_ONCE = 2**26


def as_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else as_path(path)


def one_or_more(paths: PathLike | Sequence[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def canonical_json(value: Any) -> str:
    """One spelling per value, fit for hashing."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def read_start(path: Path, count: int, kind: str, remedy: str = "Check the path.") -> bytes:
    """Up to `count` bytes of a file that should be a `kind`."""
    try:
        if not path.is_file():
            problem = "this is not a file" if path.exists() else "no such file"
            raise InputError(f"{path}: {problem}, so the {kind} cannot be read.", remedy)
        with path.open("rb") as file:
            start = file.read(count)
    except OSError as error:
        raise InputError(f"{path}: the {kind} cannot be read ({error.strerror}).", "Check its permissions.") from error
    if start.startswith(_LFS_POINTER):
        raise InputError(f"{path}: this is a Git LFS pointer, not the {kind} itself.", "Run 'git lfs pull'.")
    return start


def read_small(path: Path, kind: str, remedy: str = "Check the path.") -> bytes:
    content = read_start(path, MAX_TEXT_BYTES + 1, kind, remedy)
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(f"{path}: over {MAX_TEXT_BYTES >> 20} MiB, too large to be a {kind}.", "Check the path.")
    return content


def as_text(content: bytes, origin: object, *, exact: bool = False) -> str:
    """Decode whatever encoding an editor or a spreadsheet chose. With `exact`, refuse one that is a guess."""
    guesses = chardet.detect_all(
        content, ignore_threshold=True, max_bytes=len(content) + 1, include_encodings=_ENCODINGS
    )
    readings: dict[str, float] = {}
    for guess in guesses if exact else guesses[:1]:
        with suppress(UnicodeError):
            if guess["encoding"]:
                readings.setdefault(content.decode(guess["encoding"]).removeprefix("\ufeff"), guess["confidence"])
    if not readings:
        raise InputError(f"{origin}: this is no text, or its encoding is unknown.", "Save it as UTF-8.")
    (text, confidence), *others = readings.items()
    if others and confidence < _CLEAR_LEAD * others[0][1]:
        raise InputError(f"{origin}: its encoding is unsure, so letters might be misread.", "Save it as UTF-8.")
    return text


def parse_document(
    text: bytes | str, schema: type[Document], *, path: Path, kind: str, newest: int, remedy: str
) -> Document:
    """Parse JSON that has a `format_version`. Errors quote none of it, since it may be secret."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"{path}: not a {kind}, or a damaged one (it is not valid JSON).", remedy) from None
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{path}: this {kind} has format version {version}, newer than the {newest} that this release reads.",
            "Upgrade ntlguard.",
        )
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{path}: not a {kind}, or a damaged one ({first_problem(error)}).", remedy) from None


def require_free(path: Path, flag: str, *, force: bool) -> None:
    """Refuse an output that is in the way or cannot be written, before any work is done for it."""
    if os.path.isdir(path):
        raise InputError(f"{flag} {path}: this is a folder.", "Give a file name.")
    if os.path.lexists(path) and not force:
        raise InputError(f"{flag} {path}: this file exists.", "Choose another name, or add --force to replace it.")
    folder = next(parent for parent in path.absolute().parents if os.path.exists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{flag} {path}: {folder} is not a folder that you can write to.", "Choose another place.")


def require_own_folder(folder: Path, targets: Sequence[Path]) -> None:
    """Refuse a folder for a model's files in which anything else would ship with them."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(
            f"--out {folder}: this is a file, and the model is written as a folder.", "Choose another name."
        )
    wanted = {*targets, *(parent for target in targets for parent in target.parents)}
    places = [folder, *(path for path in wanted if folder in path.parents and path.is_dir())]
    found = (path for place in places for path in place.glob("*") if path not in wanted)
    if others := sorted(str(path.relative_to(folder)) for path in found if not _HARMLESS.fullmatch(path.name)):
        raise InputError(
            f"--out {folder}: this folder holds other files, such as {others[0]}, which would ship with the model.",
            "Give a new or empty folder.",
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise MachineError(
            f"{path}: could not be written ({error.strerror or error}).",
            f"{'Free some disk space' if is_full else 'Check the disk and its permissions,'} or choose another place.",
        ) from error


def write_atomic(
    path: Path,
    content: bytes | Iterable[Piece],
    *,
    private: bool = False,
    replace: bool = True,
    name: Path | None = None,
) -> None:
    """The file appears whole or not at all. With `replace` off, an existing one is never touched.

    `name` stands for it in messages.
    """
    with staged_file(path, content, private=private, name=name) as scratch:
        if replace:
            scratch.replace(path)
        else:
            _place_new(scratch, path)
        sync(path.parent)


def write_together(
    public: Mapping[Path, FileContent | Path],
    private: Mapping[Path, bytes],
    *,
    stage: Path | None = None,
    outdated: Iterable[Path] = (),
) -> None:
    """No file is replaced until all are on the disk, so a full disk leaves the earlier set as it was.

    They wait in the folder `stage`, so that a killed run leaves nothing among the files that ship. A path in place of
    a file's content is one that waits there already.
    """
    with ExitStack() as stack:
        staged = {
            path: content
            if isinstance(content, Path)
            else stack.enter_context(staged_file(path, content, private=path in private, stage=stage))
            for path, content in {**private, **public}.items()
        }
        for path in outdated:
            path.unlink(missing_ok=True)
        for path, scratch in staged.items():
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(scratch, path)  # It renames, unless the two are on different disks.
                sync(path.parent)


def sweep(folder: Path) -> None:
    """Delete the unfinished files that a killed run left in a folder which only this run writes."""
    with writing(folder):
        for path in filter(Path.is_file, folder.rglob(".*.part")):
            path.unlink()


def sync(path: Path) -> None:
    """Wait until a file, or the names in a folder, would outlast a power cut."""
    try:
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    except PermissionError:  # Windows opens no folders.
        return
    try:
        with suppress(OSError) if path.is_dir() else nullcontext():  # Some shared drives cannot sync one.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def place_folder(scratch: Path, folder: Path) -> None:
    """Rename a finished folder into place. Without the syncs, a power cut could leave it there with empty files."""
    for path in (*scratch.rglob("*"), scratch):
        sync(path)
    scratch.rename(folder)
    sync(folder.parent)


@contextmanager
def staged_file(
    path: Path, content: bytes | Iterable[Piece], *, private: bool, name: Path | None = None, stage: Path | None = None
) -> Iterator[Path]:
    scratch = (stage or path.parent) / f".{secrets.token_hex(8)}.part"
    mode = 0o600 if private else 0o666
    with writing(name or path):
        scratch.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                _write_through(file, content)
                file.flush()
                os.fsync(file.fileno())
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)


def _write_through(file: IO[bytes], content: bytes | Iterable[Piece]) -> None:
    """Have the system write a large file out as it grows, and drop it from its cache. The sync is then quick."""
    waiting = 0
    for piece in (memoryview(own) for own in pieces_of(content)):
        for start in range(0, len(piece), _WRITTEN_AT_ONCE):
            waiting += file.write(piece[start : start + _WRITTEN_AT_ONCE])
            if waiting >= _WRITTEN_AT_ONCE and hasattr(os, "posix_fadvise"):
                waiting = 0
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


def write_json(path: Path, value: Any, *, private: bool = False, replace: bool = True) -> None:
    write_atomic(path, json_bytes(value), private=private, replace=replace)


def _place_new(scratch: Path, path: Path) -> None:
    try:
        os.link(scratch, path)  # Unlike a rename, this fails if another process got there first.
    except OSError:
        if os.path.lexists(path):
            raise InputError(f"{path}: this file exists, and is never overwritten.", "Choose another name.") from None
        scratch.rename(path)  # The file system has no hard links.
