"""Device, precision and memory layout."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ntlguard.core.errors import InputError, brief
from ntlguard.core.progress import note

_SHARE_FOR_DATA, _USUAL_ROOM = 0.25, 2**31


@dataclass(frozen=True, kw_only=True)
class Runtime:
    device: torch.device
    bf16: bool = False
    channels_last: bool = True
    quick_convolutions: bool = True
    tf32: bool = False
    """Whether a GPU may round the inputs of fp32 products to 10 bits, while it trains."""

    @property
    def layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def place(self, module: nn.Module) -> nn.Module:
        return module.to(self.device, memory_format=self.layout)  # type: ignore[call-overload]

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


def pick_device(name: str) -> torch.device:
    """The device that `--device` names. `auto` takes CUDA, then MPS, then the CPU."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        if present["cuda"] and (why := _why_unusable(torch.device("cuda"))):
            note(f"Warning: the GPU is not used, since PyTorch cannot run on it ({why}).")
            present["cuda"] = 0
        return torch.device(next(kind for kind, count in present.items() if count))
    kind, colon, index = name.partition(":")
    if kind not in present or (colon and not index.isdecimal()):
        raise InputError(f"--device: '{name}' is unknown.", "Use auto, cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= present[kind]:
        raise InputError(f"--device: PyTorch finds no '{name}' device on this machine.", "Use --device cpu or auto.")
    device = torch.device(kind, int(index)) if index else torch.device(kind)
    if kind == "cuda" and (why := _why_unusable(device)):
        raise InputError(
            f"--device {name}: PyTorch cannot run on it ({why}).",
            "Install a build of PyTorch for this GPU and its driver, or use --device cpu.",
        )
    return device


def _why_unusable(device: torch.device) -> str | None:
    """A GPU is counted even where this build has no kernels for it, or the driver is too old."""
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return brief(error)
    return None


def room_for_data(device: torch.device) -> float:
    """In bytes. It goes by all of a GPU's memory, and not by what is free, so that a resumed run decides alike."""
    return (
        torch.cuda.get_device_properties(device).total_memory * _SHARE_FOR_DATA
        if device.type == "cuda"
        else _USUAL_ROOM
    )


def sent_to(device: torch.device, tensor: Tensor) -> Tensor:
    """From the host, without waiting for the GPU to finish what it has been given."""
    if device.type != "cuda" or tensor.device.type != "cpu":
        return tensor.to(device)
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


@contextmanager
def fp32_products(device: torch.device, *, tf32: bool = False) -> Iterator[None]:
    """cuDNN takes TF32 by default, whose rounding is as large as the noise that `mark` measures."""
    backends: Any = torch.backends
    settings = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn] if device.type == "cuda" else []
    before = [setting.fp32_precision for setting in settings]
    try:
        for each_setting in settings:
            each_setting.fp32_precision = "tf32" if tf32 else "ieee"
        yield
    finally:
        for setting, precision in zip(settings, before, strict=True):
            setting.fp32_precision = precision


def tune(device: torch.device, precision: str = "auto", *, plain: bool = False, foreign: bool = False) -> Runtime:
    """Choose by rule, not by timing, so that a run repeats exactly. `plain` prefers fp32 and the usual layout.

    A `foreign` network may call `.view`, which works in the usual layout alone.
    """
    plain = plain or (foreign and device.type == "cpu")
    bf16 = precision == "bf16" or (precision == "auto" and not plain and _native_bf16(device))
    channels_last = not (plain or foreign) and device.type != "mps"
    tf32 = precision != "fp32" and device.type == "cuda" and _native_bf16(device)  # Both came with Ampere.
    return Runtime(device=device, bf16=bf16, channels_last=channels_last, quick_convolutions=not foreign, tf32=tf32)


def _native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Emulated bf16 is several times slower than fp32.
    return device.type == "cpu" and bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a run, and give the caller's random state back afterwards."""
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        torch.manual_seed(seed)
        yield


def tune_process() -> None:
    """Process-wide speed-ups. Commands call this; the Python API leaves its host process alone."""
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    if platform.libc_ver()[0] == "glibc":
        # By default glibc returns each large activation to the kernel, and every step faults it in again.
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
