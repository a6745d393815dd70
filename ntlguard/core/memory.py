"""Turn an exhausted machine into a message."""

from collections.abc import Iterator
from contextlib import contextmanager

from ntlguard.core.errors import MachineError


@contextmanager
def reporting_memory() -> Iterator[None]:
    """Also a decorator."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # PyTorch reports a failed allocation on the CPU as a plain RuntimeError.
        signs = ("out of memory", "can't allocate memory", "not enough memory")
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in signs):
            raise
        raise MachineError(
            "The machine ran out of memory.", "Use fewer images, or train with a smaller --size, --backbone or batch."
        ) from error
