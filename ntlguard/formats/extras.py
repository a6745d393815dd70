"""The files that ship with a folder's weights: what its library needs, and nothing that may be a key or a model."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_EXTRA_BYTES, MAX_LOADED_BYTES, MAX_TEXT_BYTES

WEIGHTS_OF_MODULES = ("model.safetensors", "pytorch_model.bin")
_TEXT = ("", ".json", ".md", ".py", ".txt", ".yaml", ".yml", ".jinja", ".tiktoken", ".codes", ".bpe", ".tokenizer")
_SENTENCEPIECE = re.compile(r".*(piece|token|spm|bpe).*\.model|.*\.spm")
_CONFIGURATION = re.compile(r".*config.*\.json|modules\.json|model_index\.json")
_KEY_FIELDS = (b'"pattern_version"', b'"secret"')
_TEMPLATES = "additional_chat_templates"
# Text has none of these, in UTF-16 either.
_BINARY = re.compile(rb"\x00\x00\x00|[\x01-\x08]")


class Extras(NamedTuple):
    carried: dict[str, bytes]
    """By their paths in the folder."""
    left_out: list[str]


def extras_of(folder: Path, weights: Sequence[Path]) -> Extras:
    found, named = Extras({}, []), {_TEMPLATES, *subfolders_named_in(folder)}

    def visit(place: Path) -> None:
        for path in sorted(place.glob("[!.]*")):
            name = path.relative_to(folder).as_posix()
            if path.is_dir() and path.suffix != ".private" and any(f"{own}/".startswith(f"{name}/") for own in named):
                visit(path)
            elif (
                path.is_file()
                and path not in weights
                and (content := _if_safe(path, is_top=place == folder)) is not None
            ):
                found.carried[name] = content
            elif path not in weights:
                found.left_out.append(name)

    visit(folder)
    return found


def subfolders_named_in(folder: Path) -> set[str]:
    """Every string in its configuration that could be the path of a subfolder."""
    found: set[str] = set()
    for path in (path for path in folder.glob("*.json") if _CONFIGURATION.fullmatch(path.name)):
        with suppress(ValueError, RecursionError, InputError):
            fields = json.loads(read_start(path, MAX_TEXT_BYTES, "configuration"))
            found.update(_strings(fields), fields if path.name == "model_index.json" else ())
    return {Path(text).as_posix() for text in found}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):  # A class may have the name of a folder of images.
        yield from _strings([member for name, member in value.items() if "label" not in name])
    elif isinstance(value, list):
        for member in value:
            yield from _strings(member)


def _if_safe(path: Path, *, is_top: bool) -> bytes | None:
    """Any other file may be the same weights in a format that cannot be searched."""
    is_module = not is_top and path.name in WEIGHTS_OF_MODULES
    most, is_text = MAX_LOADED_BYTES if is_module else MAX_EXTRA_BYTES, path.suffix.lower() in _TEXT
    if not (is_module or is_text or _SENTENCEPIECE.fullmatch(path.name)):
        return None
    if not path.suffix and _BINARY.search(read_start(path, 4096, "file")):
        return None
    if (size := path.stat().st_size) > most:
        raise InputError(f"{path}: it is over {most >> 20:,} MiB, too large to search.", "Move it out of the folder.")
    content = read_start(path, size, "file")
    is_archive = not is_module and content.startswith((b"PK\x03\x04", b"\x1f\x8b"))
    return None if is_archive or all(field in content for field in _KEY_FIELDS) else content
