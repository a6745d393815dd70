"""The safetensors format, on bytes that are mapped. Its own library copies what it writes, and maps files writably."""

import json
import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from ntlguard.core.content import Piece
from ntlguard.core.limits import MAX_HEADER_BYTES
from ntlguard.formats.mapped import bytes_in_turn, checked_shape, part_of, view_of
from ntlguard.formats.packed import outline

_DTYPES = {
    "F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "C64": torch.complex64,
    "I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8, "BOOL": torch.bool,
    "U64": torch.uint64, "U32": torch.uint32, "U16": torch.uint16, "U8": torch.uint8,
    "F8_E4M3": torch.float8_e4m3fn, "F8_E5M2": torch.float8_e5m2, "F8_E8M0": torch.float8_e8m0fnu,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz, "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
}  # fmt: skip
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_METADATA = "__metadata__"


def is_safetensors(start: bytes) -> bool:
    # The file starts with its header's length, and then the header's brace.
    return start[8:9] == b"{" and not any(start[5:8])


def parse_safetensors(content: memoryview) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata. For a damaged file, this raises anything."""
    if (size := int.from_bytes(content[:8], "little")) > MAX_HEADER_BYTES:
        raise ValueError(f"its header is over {MAX_HEADER_BYTES >> 20} MiB")
    header = json.loads(str(part_of(content, 8, size), "utf-8"))
    metadata, data, place, tensors = header.pop(_METADATA, None) or {}, content[8 + size :], 0, {}
    for name, entry in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
        shape, length = checked_shape(entry["shape"]), entry["data_offsets"][1] - place
        # Floats of under a byte are left packed.
        dtype, shape = (torch.uint8, (length,)) if entry["dtype"] == "F4" else (_DTYPES[entry["dtype"]], shape)
        if entry["data_offsets"][0] != place or length != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name[:80]} is not where its header says")
        tensors[name], place = view_of(part_of(data, place, length), dtype, shape), place + length
    if place != len(data) or not all(isinstance(text, str) for text in metadata.values()):
        raise ValueError("its header does not describe it")
    return dict(sorted(tensors.items())), metadata


def serialised(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> Iterator[Piece]:
    # The widest values go first, so that all are aligned.
    infos = sorted(outline(tensors).items(), key=lambda pair: (-pair[1].dtype.itemsize, pair[0]))
    header: dict[str, object] = {_METADATA: dict(metadata)} if metadata else {}
    place = 0
    for name, info in infos:
        end = place + info.numel() * info.dtype.itemsize
        header[name], place = {"dtype": _NAMES[info.dtype], "shape": info.shape, "data_offsets": [place, end]}, end
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name, _ in infos:
        yield from bytes_in_turn(tensors[name])
