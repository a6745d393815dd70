"""The values of an ONNX model's tensors. Large ones stay in their file, and a token stands for them in the graph."""

import secrets
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.content import Piece
from ntlguard.formats.mapped import checked_shape, map_file, part_of, view_of
from ntlguard.formats.packed import unpacked
from ntlguard.formats.protobuf import file_beside, messages_in, rewritten

# From a model to its graph, to each initializer, and to its raw_data.
_RAW_DATA = (7, 5, 9)
_TOKEN, _SMALLEST_CUT, _SMALLEST_MAPPED = 16, 1024, 2**20
_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")
_PAGE = 4096
# By TensorProto's DataType.
PLAIN = {
    1: torch.float32, 2: torch.uint8, 3: torch.int8, 4: torch.uint16, 5: torch.int16, 6: torch.int32, 7: torch.int64,
    9: torch.bool, 10: torch.float16, 11: torch.float64, 12: torch.uint32, 13: torch.uint64, 14: torch.complex64,
    15: torch.complex128, 16: torch.bfloat16,
}  # fmt: skip
_BITS_AND_SIGN = {21: (4, False), 22: (4, True), 25: (2, False), 26: (2, True)}


class OnnxValues:
    def __init__(self) -> None:
        self._by_token: dict[bytes, Piece] = {}
        self.files: dict[Path, memoryview] = {}
        """Those of its external data."""

    def parse(self, path: Path) -> Any:
        """Return the model in this file. For a damaged one, this raises anything."""
        import onnx

        cut = rewritten(map_file(path), _RAW_DATA, lambda raw: raw if len(raw) < _SMALLEST_CUT else self.token(raw))
        proto = onnx.load_from_string(b"".join(cut))
        for stored in proto.graph.initializer:
            if stored.data_location == stored.EXTERNAL:
                raw = self._external(path, stored)
                stored.raw_data = bytes(raw) if len(raw) < _SMALLEST_CUT else self.token(raw)
        for stored in messages_in(proto, "TensorProto"):
            if stored.data_location == stored.EXTERNAL:
                stored.raw_data = bytes(self._external(path, stored))
        return proto

    def token(self, raw: Piece) -> bytes:
        self._by_token[token := secrets.token_bytes(_TOKEN)] = raw
        return token

    def copy(self) -> "OnnxValues":
        (copy := OnnxValues())._by_token = dict(self._by_token)
        return copy

    def tensor(self, stored: Any) -> Tensor:
        """Types that PyTorch lacks come as bytes or as floats."""
        import onnx

        raw, shape = self._by_token.get(stored.raw_data), checked_shape(list(stored.dims))
        if raw is not None and stored.data_type in PLAIN:
            return view_of(memoryview(raw), PLAIN[stored.data_type], shape)
        if raw is not None and stored.data_type in _BITS_AND_SIGN:
            return unpacked(memoryview(raw), shape, *_BITS_AND_SIGN[stored.data_type])
        if raw is not None:
            stored = onnx.TensorProto(dims=shape, data_type=stored.data_type, raw_data=bytes(raw))
        array = onnx.numpy_helper.to_array(stored)
        if stored.data_type in PLAIN and stored.data_type != stored.BFLOAT16:
            return torch.tensor(array)
        return torch.tensor(array.astype(np.float32)).to(PLAIN.get(stored.data_type, torch.float32))

    def as_one_file(self, proto: Any) -> list[Piece]:
        def restored(raw: memoryview) -> Piece:
            return self._by_token.get(bytes(raw), raw) if len(raw) == _TOKEN else raw

        return rewritten(memoryview(proto.SerializeToString()), _RAW_DATA, restored)

    def as_two_files(self, proto: Any, name: str) -> tuple[bytes, list[Piece]]:
        """Return the graph, and its external data, which has this name. It changes `proto`."""
        pieces: list[Piece] = []
        place = 0
        for stored in proto.graph.initializer:
            if (raw := self._by_token.get(stored.raw_data)) is not None:
                clear_values(stored)
                stored.data_location = stored.EXTERNAL
                padding = -place % _PAGE
                for key, value in {"location": name, "offset": place + padding, "length": len(raw)}.items():
                    stored.external_data.add(key=key, value=str(value))
                pieces += [bytes(padding), raw]
                place += padding + len(raw)
        return proto.SerializeToString(), pieces

    def _external(self, path: Path, stored: Any) -> memoryview:
        said = {entry.key: entry.value for entry in stored.external_data}
        if (file := file_beside(path, said["location"])) not in self.files:
            self.files[file] = map_file(file, _SMALLEST_MAPPED)
        del stored.external_data[:]
        stored.data_location = stored.DEFAULT
        start = int(said.get("offset", 0))
        return part_of(self.files[file], start, int(said.get("length", 0)) or len(self.files[file]) - start)


def clear_values(stored: Any) -> None:
    for field in _FIELDS:
        stored.ClearField(field)
