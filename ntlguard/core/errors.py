"""Failures that a user can act on. Each carries the exit code of the command line."""

import difflib
import errno
from collections.abc import Iterable

from pydantic import ValidationError


class NtlguardError(Exception):
    """Base of every expected failure. Its message is the cause, and then the remedy.

    Attributes:
        cause: What is wrong, starting with the file or flag at fault.
        remedy: What to do about it.
        exit_code: What the command line exits with.
    """

    exit_code = 1
    echoed = False
    """Under torchrun: rank 0 has the same error, and reports it."""

    def __init__(self, cause: str = "", remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause
        self.remedy = remedy


class InputError(NtlguardError):
    """A flag or a file is wrong."""

    exit_code = 2


class DivergedError(NtlguardError):
    """Training reached a loss or a weight that is not finite."""

    exit_code = 3


class MachineError(NtlguardError):
    """A download, the memory or the disk failed."""

    exit_code = 5


def is_out_of_memory(error: BaseException) -> bool:
    """Libraries report it in errors of every type, and so does the system when it maps a library or a stack."""
    signs = (
        "out of memory", "can't allocate memory", "cannot allocate memory", "not enough memory", "bad_alloc",
        "can't start new thread", "failed to map segment", "failed to allocate memory",
    )  # fmt: skip
    is_refused = isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
    return is_refused or (not isinstance(error, NtlguardError) and any(sign in str(error).lower() for sign in signs))


def out_of_memory() -> MachineError:
    return MachineError(
        "The machine ran out of memory.",
        "Free some, use fewer images, or train with a smaller --size, --backbone or batch.",
    )


def suggest(word: str, choices: Iterable[str]) -> str:
    """' Did you mean ...?' for the nearest choice, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def require_choice(flag: str, value: str, choices: Iterable[str]) -> None:
    known = list(choices)
    if value not in known:
        raise InputError(f"{flag}: '{value}' is unknown.{suggest(value, known)}", f"Use one of: {', '.join(known)}.")


def require_range(flag: str, value: int | None, low: int, high: int, meaning: str) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high):
        raise InputError(f"{flag}: {value} is out of range.", f"Give {meaning}, a whole number from {low} to {high:,}.")


def first_problem(error: ValidationError) -> str:
    """The first schema violation, without anything that the file holds: that may be a secret."""
    problem = error.errors()[0]
    if problem["type"] == "extra_forbidden":
        return "it has an unknown field"
    return f"{'.'.join(map(str, problem['loc'])) or 'content'}: {problem['msg'].lower()}"


def brief(error: BaseException) -> str:
    """A library's error as one short line."""
    lines = str(error).strip().splitlines()
    return lines[0][:160].rstrip(". ") if lines else type(error).__name__
