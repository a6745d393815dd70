"""A zip file whose members are read where they lie, and changed there. Several formats are such files."""

import io
import shutil
import struct
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import reduce
from pathlib import Path

from ntlguard.core.content import Piece, Reader
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_EXTRA_BYTES
from ntlguard.formats.mapped import map_open, part_of
from ntlguard.formats.patching import Edit, spliced
from ntlguard.formats.refusals import Room
from ntlguard.formats.spool import MOST_IN_MEMORY, scratch_file
from ntlguard.formats.threads import in_parallel

ZIP_START = b"PK\x03\x04"
ZIP_ERRORS = (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, EOFError, struct.error)
_ALIGNMENT = 64
# The sizes of the two headers, and where the checksum and the lengths of their further fields lie in them.
_LOCAL, _LOCAL_CRC, _LOCAL_LENGTHS = 30, 14, 26
_CENTRAL, _CENTRAL_CRC, _CENTRAL_LENGTHS = 46, 16, 28
_HAS_DESCRIPTOR, _DESCRIPTOR, _ZIP64_FIELD = 0x08, b"PK\x07\x08", 20


def names_in_zip(path: Path) -> list[str]:
    """There are none for any other file."""
    if path.is_file() and read_start(path, 64, "model").startswith(ZIP_START):
        with suppress(*ZIP_ERRORS), zipfile.ZipFile(path) as archive:
            return archive.namelist()
    return []


class Zip:
    """For a damaged file, this raises anything."""

    def __init__(self, content: memoryview, holds_tensors: Callable[[str], object]) -> None:
        """Where a member that holds tensors is compressed, `content` is the whole archive without compression."""
        self.content, self._archive = content, zipfile.ZipFile(Reader([content]))
        members = self._archive.infolist()
        Room(len(content)).take(size := sum(member.file_size for member in members))
        # The other methods can unpack a few bytes to gigabytes in one step.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise ValueError("it is compressed in a way that its own library does not read")
        if any(member.compress_type and holds_tensors(member.filename) for member in members):
            self.content = self._uncompressed(size)
            self._archive = zipfile.ZipFile(Reader([self.content]))
        self.names = self._archive.namelist()

    def size(self, name: str) -> int:
        return self._archive.getinfo(name).file_size

    def read(self, name: str) -> memoryview:
        member = self._archive.getinfo(name)
        if member.compress_type:
            if member.file_size > MAX_EXTRA_BYTES:
                raise ValueError(f"{name[:80]} unpacks to over {MAX_EXTRA_BYTES >> 20} MiB")
            with self._archive.open(member) as file:  # Without a size, a member that lies is unpacked whole.
                return memoryview(file.read(member.file_size + 1))
        found = part_of(self.content, self._start(member), member.file_size)
        if member.CRC and zlib.crc32(found) != member.CRC:  # PyTorch can be told to write no checksums.
            raise ValueError(f"{name[:80]} has the wrong checksum")
        return found

    def patched(self, edits: Sequence[Edit]) -> list[Piece]:
        """The archive with these edits, which are in order, and with the checksums that go with them."""
        starts, entry, jobs = [edit.start for edit in edits], self._archive.start_dir, []
        for member in self._archive.infolist():
            start = self._start(member)
            end = start + member.compress_size
            if own := edits[bisect_left(starts, start) : bisect_left(starts, end)]:
                local = member.header_offset + _LOCAL_CRC
                if member.flag_bits & _HAS_DESCRIPTOR:
                    local = end + len(_DESCRIPTOR) * (self.content[end : end + len(_DESCRIPTOR)] == _DESCRIPTOR)
                jobs.append((spliced(self.content, own, start, end), (local, entry + _CENTRAL_CRC)))
            entry += _CENTRAL + sum(struct.unpack_from("<3H", self.content, entry + _CENTRAL_LENGTHS))
        checksums = list(in_parallel(_checksum, (pieces for pieces, _ in jobs)))
        more = [Edit(place, crc) for (_, places), crc in zip(jobs, checksums, strict=True) for place in places]
        return spliced(self.content, [*edits, *more])

    def _start(self, member: zipfile.ZipInfo) -> int:
        header = part_of(self.content, member.header_offset, _LOCAL)
        if header[: len(ZIP_START)] != ZIP_START:
            raise ValueError(f"{member.filename[:80]} is not where the zip file lists it")
        return member.header_offset + _LOCAL + int(sum(struct.unpack_from("<2H", header, _LOCAL_LENGTHS)))

    def _uncompressed(self, size: int) -> memoryview:
        with scratch_file() if size > MOST_IN_MEMORY else nullcontext(io.BytesIO()) as file:
            with zipfile.ZipFile(file, "w") as new:
                for old in self._archive.infolist():
                    member, is_large = zipfile.ZipInfo(old.filename), old.file_size > zipfile.ZIP64_LIMIT // 2
                    # PyTorch aligns each record, so that it can be mapped into memory.
                    header = _LOCAL + len(old.filename.encode()) + 4 + _ZIP64_FIELD * is_large
                    padding = -(file.tell() + header) % _ALIGNMENT
                    member.extra = struct.pack("<2sH", b"FB", padding) + b"Z" * padding
                    with self._archive.open(old) as source, new.open(member, "w", force_zip64=is_large) as target:
                        shutil.copyfileobj(source, target)
            return file.getbuffer() if isinstance(file, io.BytesIO) else map_open(file)


def _checksum(pieces: list[Piece]) -> bytes:
    return reduce(lambda crc, piece: zlib.crc32(piece, crc), pieces, 0).to_bytes(4, "little")
