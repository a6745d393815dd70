"""Device, precision and memory layout."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch
from torch import nn

from ntlguard.core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Runtime:
    device: torch.device
    bf16: bool = False
    channels_last: bool = True
    quick_convolutions: bool = True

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
        return torch.device(next(kind for kind, count in present.items() if count))
    kind, colon, index = name.partition(":")
    if kind not in present or (colon and not index.isdecimal()):
        raise InputError(f"--device: '{name}' is unknown.", "Use auto, cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= present[kind]:
        raise InputError(f"--device: PyTorch finds no '{name}' device on this machine.", "Use --device cpu or auto.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def tune(device: torch.device, precision: str = "auto", *, plain: bool = False, foreign: bool = False) -> Runtime:
    """Choose by rule, not by timing, so that a run repeats exactly. `plain` prefers fp32 and the usual layout.

    A `foreign` network may call `.view`, which works in the usual layout alone.
    """
    plain = plain or (foreign and device.type == "cpu")
    bf16 = precision == "bf16" or (precision == "auto" and not plain and _native_bf16(device))
    channels_last = not (plain or foreign) and device.type != "mps"
    return Runtime(device=device, bf16=bf16, channels_last=channels_last, quick_convolutions=not foreign)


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
