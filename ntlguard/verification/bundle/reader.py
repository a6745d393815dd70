"""A bundle's files, checked against its manifest. It may come from an opponent, so nothing in it is run or unpacked."""

import hashlib
import hmac
import io
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pydantic import ValidationError

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import parse_document
from ntlguard.core.limits import MAX_BUNDLE_BYTES, MAX_HEADER_BYTES, MAX_SIZE, MIN_CROP
from ntlguard.core.progress import progress
from ntlguard.formats.mapped import map_open
from ntlguard.formats.refusals import reading
from ntlguard.formats.safetensors_codec import parse_safetensors
from ntlguard.formats.spool import scratch_file
from ntlguard.formats.tensors import Tensors
from ntlguard.vault.keys.claim import Claim
from ntlguard.vault.keys.key import Key
from ntlguard.vault.timestamps import DatedClaim, Token
from ntlguard.verification.bundle import format as form

_ASK_AGAIN = "Get it again from whoever made it."


class Bundle:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self._archive = path, archive
        if sum(member.file_size for member in archive.infolist()) > MAX_BUNDLE_BYTES + path.stat().st_size:
            raise InputError(f"{path}: it unpacks to over {MAX_BUNDLE_BYTES >> 30} GiB more than its size.", _ASK_AGAIN)
        if len(set(archive.namelist())) < len(archive.namelist()):
            raise self.altered("it holds two files of one name")
        self._text = text = self.read(form.MANIFEST)
        self.manifest = parse_document(
            text, form.Manifest, path=path, kind="bundle", newest=form.FORMAT_VERSION, remedy=_ASK_AGAIN
        )
        for name, digest in self.manifest.files.items():
            with self._reading(name), archive.open(name) as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != digest:  # type: ignore[call-overload]
                    raise self.altered(f"{name[:80]} is not the file that it was written with")

    @property
    def is_authenticated(self) -> bool:
        return self.manifest.format_version >= 2

    def require_mac(self, key: Key) -> None:
        if self.is_authenticated and not hmac.compare_digest(self.read(form.MAC), form.mac(key, self._text)):
            raise self.altered(f"{form.MANIFEST} is not the one that this key's holder wrote")
        known = {*self.manifest.files, form.MANIFEST, form.MAC}
        added = (name for name in self._archive.namelist() if name not in known and not name.endswith(("/", ".png")))
        if self.is_authenticated and (name := next(added, None)):
            raise self.altered(f"{name[:80]} was added to it")

    def altered(self, why: str) -> InputError:
        return _altered(self.path, why)

    def has(self, name: str) -> bool:
        return name in self.manifest.files

    def read(self, name: str, most: int = MAX_HEADER_BYTES) -> bytes:
        with self._reading(name):
            if self._archive.getinfo(name).file_size > most:
                raise self.altered(f"{name} is over {most >> 20:,} MiB")
            return self._archive.read(name)

    def tensors(self, name: str) -> Tensors | None:
        if not self.has(name):
            return None
        try:
            with scratch_file() as copy, reading(self.path), self._archive.open(name) as file:
                shutil.copyfileobj(file, copy)
                return parse_safetensors(map_open(copy))[0]
        except InputError:
            raise self.altered(f"{name} cannot be read") from None

    def claim(self) -> DatedClaim | None:
        if not self.has(form.CLAIM):
            return None
        content, name = self.read(form.CLAIM), f"{self.path}, {form.TOKEN}"
        with self._reading(form.CLAIM):
            claim = Claim.model_validate_json(content.decode("utf-8-sig"))
        if claim not in self.manifest.claims:
            raise self.altered(f"{form.CLAIM} is not the claim that was tested")
        token = Token.parse(self.read(form.TOKEN), name, _ASK_AGAIN) if self.has(form.TOKEN) else None
        return DatedClaim.of(claim, content, token)

    def answers(self) -> Iterator[form.Answered]:
        with self._reading(form.ANSWERS), self._archive.open(form.ANSWERS) as file:
            yield from map(form.Answered.model_validate_json, iter(lambda: file.readline(MAX_HEADER_BYTES), b""))

    def require_pictures(self, names: set[str]) -> None:
        """The expert who looks at them must see what the test is run on."""
        with progress("checking queries", len(names), brief=True) as advance:
            for name in names:
                member = f"{form.QUERIES}/{name}.png"
                with self._reading(member), Image.open(io.BytesIO(self.read(member)), formats=["PNG"]) as picture:
                    fits = picture.mode == "RGB" and max(picture.size) <= MAX_SIZE / MIN_CROP + 1
                    if not fits or form.query_name(torch.tensor(np.asarray(picture)).permute(2, 0, 1), None) != name:
                        raise self.altered(f"{member[:80]} is not the picture that was asked about")
                advance(1)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except KeyError:
            raise self.altered(f"it lacks {name[:80]}") from None
        except (ValidationError, UnicodeDecodeError):
            raise self.altered(f"{name[:80]} cannot be read") from None
        except (OSError, EOFError, RuntimeError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
            raise self.altered(f"{name[:80]}: {brief(error)}") from None


def _altered(path: Path, why: str) -> InputError:
    return InputError(f"{path}: the bundle is damaged or was altered ({why}).", _ASK_AGAIN)


@contextmanager
def open_bundle(path: Path) -> Iterator[Bundle]:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise _altered(path, "it is cut short") from None
    with archive:
        yield Bundle(path, archive)
