"""A challenge's folder: the queries, a blank answer sheet, and the manifest."""

import hmac
import os
import secrets
import shutil
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, model_validator
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.files import (
    canonical_json,
    json_bytes,
    parse_document,
    place_folder,
    read_small,
    write_atomic,
    writing,
)
from ntlguard.core.gitignore import keep_out_of_git
from ntlguard.core.progress import progress
from ntlguard.data.images import UnreadableImage, decode
from ntlguard.data.pixels import Labelled, as_png
from ntlguard.evidence.patches.queries import PROBES, QUERIES, TEST_VERSION, Queries
from ntlguard.vault.keys.key import Key
from ntlguard.vault.keys.patterns import PATCHES

FORMAT_VERSION = 3
QUERY_FOLDER = "queries"
BLANK_ANSWERS = "answers.csv"
MANIFEST = Path("private", "manifest.json")
# It starts with a letter, so that no spreadsheet takes it for a number.
QUERY_NAME = r"q[0-9a-f]{16}"


class Manifest(BaseModel):
    """Which file is which query. It holds nothing of the key, but with the queries it shows the marks."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[1, 2, 3]
    test_version: Literal[1]
    key: str
    """Where the key was."""
    data: str
    classes: tuple[str, ...]
    labels: tuple[int, ...] = Field(min_length=PROBES, max_length=PROBES)
    names: tuple[str, ...] = Field(min_length=QUERIES, max_length=QUERIES)
    places: tuple[int, ...] = tuple(range(QUERIES))
    """Each name's number among the `Queries`. Version 1 had none, and so listed the marks' queries first."""
    bgr: bool = False
    """Whether the files have red and blue swapped."""
    mac: str = ""
    """Under the key, of the other fields but `key`, and of the clean images. It came with version 3."""

    @property
    def is_authenticated(self) -> bool:
        return self.format_version >= 3

    @property
    def ways(self) -> int:
        """A challenge in BGR is the second of the two that can be made."""
        return 2 if self.bgr else 1

    @property
    def by_place(self) -> list[str]:
        """The names in the order of `Queries`."""
        return [name for _, name in sorted(zip(self.places, self.names, strict=True))]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.names)) < QUERIES or not all(map(str.isalnum, self.names)):
            raise ValueError("its queries need plain names, each of its own")
        if sorted(self.places) != list(range(QUERIES)):
            raise ValueError("each query needs a place of its own")
        if not all(0 <= label < len(self.classes) for label in self.labels):
            raise ValueError("a label is not one of its classes")
        return self


def write_challenge(
    folder: Path, key: Key, key_path: Path, probes: Labelled, data: str, classes: tuple[str, ...], *, bgr: bool
) -> None:
    """The folder appears whole or not at all."""
    names = tuple(f"q{secrets.token_hex(8)}" for _ in range(QUERIES))
    # The manifest lists the names in a random order, or a script that walks it would ask about the marks first.
    places = np.random.default_rng().permutation(QUERIES).tolist()
    fields = {
        "format_version": FORMAT_VERSION,
        "test_version": TEST_VERSION,
        "key": os.path.abspath(key_path),
        "data": data,
        "classes": classes,
        "labels": probes.labels.tolist(),
        "names": [names[place] for place in places],
        "places": places,
        "bgr": bgr,
    }
    manifest = fields | {"mac": mac_of(key, Manifest.model_validate(fields), probes.images)}
    queries, folder = Queries(key, probes.images), folder.resolve()
    keep_out_of_git(folder)
    scratch = folder.with_name(f".{secrets.token_hex(8)}.part")
    with writing(folder), progress("writing", QUERIES, brief=True) as advance:
        try:
            (scratch / QUERY_FOLDER).mkdir(parents=True)
            # In the order of their random names, or the files' times would tell which are the marks.
            for number in np.argsort(names).tolist():
                image = queries.images(torch.tensor([number]))[0]
                (scratch / QUERY_FOLDER / f"{names[number]}.png").write_bytes(as_png(image.flip(0) if bgr else image))
                advance(1)
            rows = ["file,label", *(f"{name}.png," for name in sorted(names))]
            write_atomic(scratch / BLANK_ANSWERS, "".join(f"{row}\n" for row in rows).encode())
            (scratch / MANIFEST.parent).mkdir(mode=0o700)
            write_atomic(scratch / MANIFEST, json_bytes(manifest), private=True)
            write_atomic(scratch / ".gitignore", b"*\n")
            if folder.exists():
                folder.rmdir()
            place_folder(scratch, folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def read_manifest(folder: Path) -> Manifest:
    path, remedy = folder / MANIFEST, "Give --challenge the folder that 'ntlguard challenge' wrote."
    text = read_small(path, "manifest", remedy)
    return parse_document(text, Manifest, path=path, kind="manifest", newest=FORMAT_VERSION, remedy=remedy)


def require_made_with(folder: Path, manifest: Manifest, key: Key, key_path: Path) -> None:
    """Whoever may reorder the manifest after seeing the answers can frame anyone. The files show if that was done."""
    files = [folder / QUERY_FOLDER / f"{name}.png" for name in manifest.by_place]

    def pixels(number: int) -> Tensor:
        try:
            found = torch.tensor(decode(files[number])).permute(2, 0, 1)
        except UnreadableImage as error:
            raise InputError(f"{files[number]}: this query cannot be read ({error}).", "Restore it.") from None
        if found.shape[1:] != (key.size, key.size):
            raise mismatch(number)
        return found.flip(0) if manifest.bgr else found

    def mismatch(number: int) -> InputError:
        return InputError(
            f"--challenge {folder}: {files[number].name} is not the query that {key_path} gives at its place in the "
            "manifest.",
            "Give the key of this challenge, and its files as they were written.",
        )

    clean = torch.stack([pixels(number) for number in range(PATCHES * PROBES, QUERIES)])
    if manifest.is_authenticated and not hmac.compare_digest(
        manifest.mac.encode(), mac_of(key, manifest, clean).encode()
    ):
        raise InputError(
            f"--challenge {folder}: it was not made with {key_path}, or its manifest or a query was altered since.",
            "Give the key of this challenge, and its files as they were written.",
        )
    queries = Queries(key, clean)
    with progress("checking queries", QUERIES, brief=True) as advance:
        for numbers in torch.arange(QUERIES).split(PROBES):
            for number, expected in zip(numbers.tolist(), queries.images(numbers).byte(), strict=True):
                if not torch.equal(pixels(number), expected):
                    raise mismatch(number)
            advance(PROBES)


def mac_of(key: Key, manifest: Manifest, clean: Tensor) -> str:
    fields = canonical_json(manifest.model_dump(exclude={"key", "mac"})).encode()
    pixels = clean.byte().expand(-1, 3, -1, -1).contiguous().numpy().tobytes()
    return hmac.new(key.secret_bytes, b"ntlguard/challenge/3\0" + fields + b"\0" + pixels, "sha256").hexdigest()
