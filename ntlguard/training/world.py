"""The processes of one run. Under torchrun there are several; alone, nothing here does anything."""

import atexit
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

import torch
from torch import Tensor, distributed, nn

from ntlguard.core.errors import DivergedError, InputError, MachineError, NtlguardError, brief
from ntlguard.core.launch import local_rank, rank, world_size
from ntlguard.models.runtime import pick_device

# The others wait this long while rank 0 decodes images or judges the model. A rank that dies is noticed at once.
_PATIENCE = timedelta(hours=24)
_ERRORS = {kind.exit_code: kind for kind in (NtlguardError, InputError, DivergedError, MachineError)}


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @property
    def is_global_zero(self) -> bool:
        return self.rank == 0

    def gather(self, content: bytes) -> list[bytes]:
        """Every rank's bytes, on every rank. PyTorch's own helpers for this would unpickle."""
        return [self._broadcast(content, source) for source in range(self.size)]

    def _broadcast(self, content: bytes, source: int = 0) -> bytes:
        if self.size == 1:
            return content
        length = torch.tensor(len(content))
        with _connected():
            distributed.broadcast(length, source, _host())
            if not length:
                return b""
            buffer = bytearray(content if self.rank == source else int(length))
            distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), source, _host())
        return bytes(buffer)

    @contextmanager
    def sync_errors(self) -> Iterator[None]:
        """If the block fails on one rank, it fails on all. The ranks must not talk inside it."""
        if self.size == 1:
            yield
            return
        report = b""
        try:
            yield
        except NtlguardError as error:
            where = "" if self.is_global_zero else f"On rank {self.rank}: "
            report = json.dumps([error.exit_code, f"{where}{error.cause}", error.remedy]).encode()
        if first := next(filter(None, self.gather(report)), None):
            code, cause, remedy = json.loads(first)
            shared = _ERRORS[code](cause, remedy)
            shared.echoed = not self.is_global_zero
            raise shared

    def on_rank_zero(self, work: Callable[[], bytes | None]) -> bytes:
        """Only rank 0 does the work. Every rank gets its result, or its failure."""
        with self.sync_errors():
            content = work() if self.is_global_zero else None
        return self._broadcast(content or b"")

    def any_rank(self, *facts: bool) -> list[bool]:
        """For each fact, whether it holds on any rank."""
        if self.size == 1:
            return list(facts)
        counts = torch.tensor(facts, dtype=torch.int32)
        with _connected():
            distributed.all_reduce(counts, group=_host())
        return counts.bool().tolist()

    def average_gradients(self, parameters: Sequence[nn.Parameter]) -> None:
        # By hand, because DistributedDataParallel regroups gradients after its first step. A resumed run would then
        # add them up in another order, and end with other weights than an unbroken one.
        if self.size == 1:
            return
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients]).div_(self.size)
        with _connected():
            distributed.all_reduce(flat, group=self._group(flat))
        for gradient, mean in zip(gradients, flat.split([one.numel() for one in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))

    def broadcast_module(self, module: nn.Module) -> None:
        """Take rank 0's weights and BatchNorm statistics."""
        if self.size == 1:
            return
        for tensor in module.state_dict().values():
            shared = tensor.contiguous()
            with _connected():
                distributed.broadcast(shared, 0, self._group(shared))
            tensor.copy_(shared)

    def _group(self, tensor: Tensor) -> distributed.ProcessGroup | None:
        return None if tensor.is_cuda else _host()


def join(device: str) -> tuple[World, torch.device]:
    """This process's place in the run, and its device."""
    if world_size() == 1:
        return World(), pick_device(device)
    # A rank that fell back to the CPU alone would never meet the others, and another rank's GPU may be closed to it.
    if device.startswith("cuda") or (device == "auto" and torch.cuda.device_count()):
        if ":" in device or 0 < torch.cuda.device_count() <= local_rank():
            raise InputError(
                "--device: each process needs its own GPU.", "Use --device cuda, with one process per GPU."
            )
        device = f"cuda:{local_rank()}"
    place = pick_device(device)
    if place.type == "cuda":
        torch.cuda.set_device(place)
    elif place.type == "mps":
        raise InputError("--device: several processes cannot train on MPS.", "Use --device cpu, or one process.")
    return _world("nccl" if place.type == "cuda" else "gloo"), place


@cache
def _world(backend: str) -> World:
    with _connected():
        if not distributed.is_initialized():
            distributed.init_process_group(backend, timeout=_PATIENCE)
            atexit.register(distributed.destroy_process_group)
        _host()
    # A group's threads end with its last reference. One that outlives the interpreter can abort the process.
    atexit.register(_host.cache_clear)
    return World(rank(), world_size())


@cache
def _host() -> distributed.ProcessGroup:
    """For messages between the CPUs, which never make a GPU wait."""
    host = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    assert isinstance(host, distributed.ProcessGroup)
    return host


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise MachineError(
            f"Rank {rank()} lost touch with the other processes at {os.environ.get('MASTER_ADDR')} ({brief(error)}).",
            "See their messages.",
        ) from error
