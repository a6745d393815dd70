"""Limits of size. docs/data.md states them; input past them is refused before it is loaded."""

MIN_SIZE = 16
MAX_SIZE = 512
MAX_CLASSES = 10_000
MAX_DATA_BYTES = 8 * 2**30
MAX_MODEL_BYTES = 4 * 2**30
MAX_ONNX_BYTES = 2 * 10**9
MAX_IMAGE_PIXELS = 64 * 10**6
MAX_HEADER_BYTES = 16 * 2**20
MAX_TEXT_BYTES = 4 * 2**20
MAX_STEPS = 10**8
MAX_SEED = 2**32 - 1
