"""Copies that are encrypted in the age format. This protects a file in transit and at rest, not from its recipient."""

import io
import os
import re
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyrage

from ntlguard.core.content import FileContent, Piece, Reader, pieces_of, size_of
from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import PathLike, as_path, as_text, read_small, read_start, writing
from ntlguard.core.limits import MAX_HEADER_BYTES, MAX_LOADED_BYTES
from ntlguard.formats.mapped import map_open
from ntlguard.formats.memory import ModelInMemory
from ntlguard.formats.refusals import GET_AGAIN, is_sealed, require_model_size
from ntlguard.formats.spool import MOST_IN_MEMORY, scratch_file

SECRET_KEY = "AGE-SECRET-KEY-"
_PRIVATE_SSH = "PRIVATE KEY-----"
_HOW = "Give the customer's public key: 'age1...' as age-keygen prints it, or a line 'ssh-ed25519 ...'."
_BY_HAND = "Or issue the copy unsealed, and encrypt it with age itself."
# A plain age key has 62 characters. A longer prefix names a post-quantum key, or a plugin's.
_OTHER_KINDS = re.compile(r"(?!\w{60,64}$)age1[a-z][a-z0-9-]{0,20}(?=1\w{20})|(sk-|ecdsa-|ssh-dss)\S*")
_TAR = slice(257, 262)


def read_recipient(given: str, origin: str) -> str:
    """No message quotes it, since a secret key is easily given in its place."""
    text = given.strip()
    if SECRET_KEY in text.upper() or _PRIVATE_SSH in text:
        raise InputError(f"{origin}: this is a secret key, which only the customer should hold.", _HOW)
    text = " ".join(text.split()[:2]) if text.startswith("ssh-") else text.lower()  # Less an SSH key's comment.
    if other := _OTHER_KINDS.match(text):
        kind = "a post-quantum age key" if text.startswith("age1pq1") else f"a key of the kind '{other[0][:30]}'"
        raise InputError(f"{origin}: the recipient is {kind}, for which ntlguard cannot seal.", f"{_HOW} {_BY_HAND}")
    try:
        seal(b"", text)
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException:  # For a key of all zeros the library panics, which is no Exception.
        raise InputError(f"{origin}: the recipient is no age or SSH public key, or has a slip in it.", _HOW) from None
    return text


def seal(content: FileContent, recipient: str) -> FileContent:
    kind = pyrage.ssh if recipient.startswith("ssh-") else pyrage.x25519
    recipients = [kind.Recipient.from_str(recipient)]
    if size_of(content) <= MOST_IN_MEMORY:
        return pyrage.encrypt(b"".join(pieces_of(content)), recipients)
    with scratch_file() as file:
        pyrage.encrypt_io(io.BufferedReader(Reader(content), 2**20), file, recipients)
        return [map_open(file)]


def as_tar(files: Mapping[str, FileContent]) -> list[Piece]:
    """With no dates and no user names."""
    pieces: list[Piece] = []
    for name, content in sorted(files.items()):
        member = tarfile.TarInfo(name)
        member.size = size_of(content)
        pieces += [member.tobuf(), *pieces_of(content), bytes(-member.size % tarfile.BLOCKSIZE)]
    end = 2 * tarfile.BLOCKSIZE
    return [*pieces, bytes(end + -(size_of(pieces) + end) % tarfile.RECORDSIZE)]


@contextmanager
def unsealed(path: Path, identity: PathLike, weights: str | None) -> Iterator[ModelInMemory]:
    """The weights stay in memory. A folder's JSON files are written out meanwhile, for its library to read."""
    content = _decrypted(path, identity)
    if content[_TAR] != b"ustar":
        yield ModelInMemory(path, {path.name: content}, weights)
        return
    try:
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            # A subfolder holds other modules, whose files have the same names as the model's.
            members = (
                member
                for member in archive
                if member.isfile() and not member.issparse() and len(Path(member.name).parts) <= 2
            )
            files = {Path(member.name).name: (archive.extractfile(member) or io.BytesIO()).read() for member in members}
    except tarfile.TarError as error:
        raise InputError(f"{path}: the folder inside it is damaged ({brief(error)}).", GET_AGAIN) from error
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in files.items():
            if name.endswith(".json") and len(data) <= MAX_HEADER_BYTES:
                with writing(Path(scratch)):
                    Path(scratch, name).write_bytes(data)
        yield ModelInMemory(path, files, weights, Path(scratch))


def _decrypted(path: Path, identity: PathLike) -> bytes:
    if not is_sealed(read_start(path, 64, "model")):
        raise InputError(f"{path}: this file is not sealed, or is cut short at its very start.", "Drop the identity.")
    identities = _identities(identity)
    require_model_size(path, os.path.getsize(path), most=MAX_LOADED_BYTES)
    try:
        return pyrage.decrypt(read_start(path, os.path.getsize(path), "model"), identities)
    except pyrage.DecryptError as error:
        if "No matching keys" in str(error):
            raise InputError(
                f"{path}: it is sealed for another identity, or for none that needs no passphrase.",
                "Give the identity whose public key the vendor was sent.",
            ) from None
        raise InputError(f"{path}: the sealed file is cut short or damaged.", GET_AGAIN) from None


def _identities(given: PathLike) -> list[Any]:
    """From a file, or from its text."""
    remedy = "Give the file that age-keygen wrote, its line 'AGE-SECRET-KEY-1...', or a private SSH key."
    text = str(given)
    if text.startswith(("age1", "ssh-")) and not os.path.exists(text):
        raise InputError("identity: this is a public key, which only seals.", remedy)
    if SECRET_KEY not in text.upper() and _PRIVATE_SSH not in text:
        if not os.path.isfile(as_path(text)):  # It may be a part of the secret, so it is not quoted.
            raise InputError("identity: this is no secret key, and there is no such file.", remedy)
        text = as_text(read_small(as_path(text), "identity", remedy), "identity")
    lines = [line for raw in text.splitlines() if (line := raw.strip()) and not line.startswith("#")]
    try:
        if _PRIVATE_SSH in text:
            return [pyrage.ssh.Identity.from_buffer("\n".join([*lines, ""]).encode())]
        return [pyrage.x25519.Identity.from_str(line) for line in lines or [""]]
    except pyrage.IdentityError:
        raise InputError("identity: it is no secret key, is damaged, or needs a passphrase.", remedy) from None
