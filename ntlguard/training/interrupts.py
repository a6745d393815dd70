"""Hold back Ctrl-C, and a scheduler's request to stop, until the step in hand is saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_DEFAULTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextmanager
def deferred() -> Iterator[Callable[[], bool]]:
    """Yields a way to ask whether a signal has come. It takes effect when the block ends; a second one, at once."""
    caught: list[int] = []
    # A program that has its own handlers keeps them.
    main = threading.current_thread() is threading.main_thread()
    held = [number for number, default in _DEFAULTS.items() if main and signal.getsignal(number) == default]

    def release() -> None:
        for number in held:
            signal.signal(number, _DEFAULTS[number])

    def hold(number: int, _: FrameType | None) -> None:
        caught.append(number)
        release()

    for number in held:
        signal.signal(number, hold)
    try:
        yield lambda: bool(caught)
    finally:
        release()
        if signal.SIGTERM in caught:
            signal.raise_signal(signal.SIGTERM)
    if caught:
        raise KeyboardInterrupt
