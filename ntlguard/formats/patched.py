"""The formats that hold raw arrays at known places, and so are marked with no code of the model's."""

from collections.abc import Collection, Mapping
from pathlib import Path

from torch import Tensor

from ntlguard.core.content import FileContent, Piece
from ntlguard.core.errors import InputError
from ntlguard.formats.base import Transform
from ntlguard.formats.copies import Leftovers
from ntlguard.formats.one_set import OneSetOfMany
from ntlguard.formats.patching import edits_for, gaps, is_within, spliced
from ntlguard.formats.pickled_objects import Where
from ntlguard.formats.tensors import with_twins
from ntlguard.formats.zips import Zip

_GAP_BYTES = 2**24


class PatchedFile(OneSetOfMany):
    """Its tensors are views of its bytes, so it is written as a copy in which only those have changed."""

    def __init__(
        self,
        path: Path,
        content: memoryview,
        whole: Mapping[Where, Tensor],
        chosen: list[Where],
        archive: Zip | None = None,
    ) -> None:
        super().__init__(path, whole, chosen)
        self._content, self._archive = content, archive

    def write(self, out: Path, transform: Transform) -> Mapping[Path, FileContent]:
        return {out: self._patched(self._everywhere(self._changes_by(transform)))}

    def require_writable(self, names: tuple[str, ...], out: Path) -> list[str]:
        changed = with_twins({name: self.tensors[name] for name in names}, self.tensors)
        if not all(self._can_change(self._where[name]) for name in changed):
            raise self._cannot_change()
        return [*super().require_writable(names, out), *self._about_others(names)]

    def _patched(self, changes: Mapping[Where, Tensor]) -> list[Piece]:
        edits = edits_for(self._content, ((self._whole[where], values) for where, values in changes.items()))
        return self._archive.patched(edits) if self._archive else spliced(self._content, edits)

    def _can_change(self, where: Where) -> bool:
        return is_within(self._content, self._whole[where]) and 0 not in self._whole[where].stride()

    def _cannot_change(self) -> InputError:
        return InputError(f"{self.path}: its weights are compressed or chunked.", "Save it again without that.")


class ContainerFile(PatchedFile):
    """A patched file with much in it besides its tensors. Any of that may hold a copy of them."""

    has_own_names = True

    def leftovers(self, changed: Collection[str], out: Path) -> Leftovers:
        yield from super().leftovers(changed, out)
        for gap in gaps(self._content, self._whole.values()):
            for start in range(0, len(gap), _GAP_BYTES):
                yield "a part that is no tensor", bytes(gap[start : start + _GAP_BYTES])
