"""Find the models in a folder or an archive, by their content."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_MEMBERS, MAX_MODELS, MAX_NESTING
from ntlguard.core.progress import quiet
from ntlguard.formats import model_suffixes
from ntlguard.formats.archives import BY_HAND, Unpacker, is_archive, is_compressed
from ntlguard.formats.folder import ModelFolder, weights_in
from ntlguard.formats.packed import outline
from ntlguard.formats.refusals import NoWeightsError
from ntlguard.formats.spool import using_the_cache
from ntlguard.formats.stored import find_format, open_stored

# The names of models in formats that are not read. Such a file may be the copy, so it withholds a clearance.
_UNREAD = re.compile(
    r".*\.(espresso\.weights|pte|engine|plan|trt|dlc|rknn|hef|mnn|param|caffemodel|pdiparams|msgpack|litertlm|ms|om"
    r"|data-\d+-of-\d+|7z|rar|zst)|.*(model|graph).*\.pb",
    re.IGNORECASE,
)
_ANY_CONTENT = (".bin", ".xml")
_FEWEST_VALUES, _FEWEST_BYTES = 1000, 4096


class Member(NamedTuple):
    path: Path
    name: Path
    """Within the folder or the archive. A library's folder goes by its file of weights."""
    values: int


def is_searched(path: Path) -> bool:
    """Whether it may hold models, and is not simply one."""
    kind = find_format(path)
    return kind is ModelFolder or (kind is None and is_archive(path))


class Search:
    def __init__(self, given: Path, stack: ExitStack) -> None:
        self.given, self._stack, self._files, self._roots = given, stack, 0, list[Path]()
        self._found: list[Member] = []
        self._parts: dict[Path, Path] = {}
        self.unread: list[InputError] = []
        """Why each thing that may be a model was not read."""
        if given.is_dir():
            self._walk(given, Path(), None, 0)
        else:
            self._enter(given, Path(), None, 0)
        whole = (member for member in self._found if self._parts.get(member.path, member.path) == member.path)
        self.models = sorted(whole, key=lambda member: (member.path != given, -member.values))
        """The folder's own first, and then the largest."""

    def shown(self, text: str) -> str:
        """The text, with the places where members were unpacked to under the archive's name."""
        for root in self._roots:
            text = text.replace(str(root), str(self.given))
        return text

    @cached_property
    def _scratch(self) -> Path:
        with using_the_cache() as folder:
            return Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir=folder, prefix="unpacked-")))

    def _walk(self, folder: Path, name: Path, unpacker: Unpacker | None, depth: int) -> None:
        def unlisted(error: OSError) -> None:
            self.unread.append(InputError(f"{error.filename}: it cannot be listed.", "Check its permissions."))

        for parent, folders, files in os.walk(folder, onerror=unlisted):
            # The owner's own private folder may lie there, with the unmarked weights.
            folders[:] = sorted(own for own in folders if unpacker or not own.endswith(".private"))
            here, self._files = Path(parent), self._files + len(files)
            if self._files > MAX_MEMBERS:
                raise InputError(f"{self.given}: it holds over {MAX_MEMBERS:,} files.", "Give the part with the model.")
            is_model = find_format(here) is not ModelFolder or weights_in(here)
            for path in [here] * bool(is_model) + [here / file for file in sorted(files) if (here / file).is_file()]:
                try:
                    self._visit(path, name / path.relative_to(folder), unpacker, depth)
                except NoWeightsError:
                    pass
                except InputError as error:
                    self.unread.append(InputError(self.shown(error.cause), error.remedy))
                if len(self._found) > MAX_MODELS:
                    raise InputError(f"{self.given}: it holds over {MAX_MODELS:,} models.", "Give some of them.")

    def _visit(self, path: Path, name: Path, unpacker: Unpacker | None, depth: int) -> None:
        if path in self._parts:
            return
        if find_format(path):
            with quiet():
                stored = open_stored(path)
                infos = outline(stored.weights(beside=True)).values()
            self._parts |= dict.fromkeys(stored.sources(), path)
            if (values := sum(info.numel() for info in infos) + stored.undecoded) >= _FEWEST_VALUES:
                own = weights_in(path)[0].name if isinstance(stored, ModelFolder) else ""
                self._found.append(Member(path, name / own, values))
        elif is_archive(path):
            self._enter(path, name, unpacker, depth)
        elif path.stat().st_size >= _FEWEST_BYTES and _is_named_like_a_model(path):
            raise InputError(
                f"{self.given / name}: it is named like a model or an archive, and is encrypted, damaged or in a "
                "format that ntlguard does not read.",
                "Convert it to one that docs/formats.md lists, and test that.",
            )

    def _enter(self, archive: Path, name: Path, unpacker: Unpacker | None, depth: int) -> None:
        shown = self.given / name
        if depth >= MAX_NESTING:
            raise InputError(f"{shown}: it lies over {MAX_NESTING} archives deep.", BY_HAND)
        unpacker, place = unpacker or Unpacker(archive.stat().st_size), self._place(name)
        if is_compressed(archive):
            unpacker.decompress(archive, place, shown)
            if is_compressed(place) or find_format(place) or not is_archive(place):
                self._visit(place, name, unpacker, depth + 1)
                return
            archive, place = place, self._place(name)
        for member in unpacker.unpack(archive, place, shown):
            problem = "it is encrypted, or compressed in a way that is not read"
            self.unread.append(InputError(f"{shown}/{member[:200]}: {problem}.", BY_HAND))
        if place.is_dir():
            self._walk(place, name, unpacker, depth + 1)

    def _place(self, name: Path) -> Path:
        self._roots.append(self._scratch / f"{len(self._roots)}.d")
        return self._roots[-1] / name


def _is_named_like_a_model(path: Path) -> bool:
    suffixes = {Path(f"a{suffix}").suffix for suffix in model_suffixes()} - set(_ANY_CONTENT)
    # An encrypted one may have a further suffix. Before that, a short one is more likely a language's, as `.pt` is.
    inner = Path(path.stem).suffix
    return bool(_UNREAD.fullmatch(path.name)) or path.suffix in suffixes or (inner in suffixes and len(inner) > 4)


@contextmanager
def searching(given: Path) -> Iterator[Search]:
    """Whatever was unpacked is deleted at the end."""
    with ExitStack() as stack:
        yield Search(given, stack)
