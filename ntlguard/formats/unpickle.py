"""A pickle, read as data. Nothing that it names is imported, built or called.

Python's own loader hashes keys and sizes its memo as the file says, so a few bytes can crash it, hang it or fill the
memory. Here no value of the file's is hashed, compared or copied, so the cost follows the number of opcodes.
"""

import pickletools
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_SYSTEM = ("builtins", "__builtin__", "commands", "importlib", "nt", "os", "posix", "runpy", "subprocess", "sys")
_CONTAINERS = (
    "set", "frozenset", "bytearray", "bytes", "complex", "slice", "range", "xrange", "getattr", "list", "dict",
)  # fmt: skip
_DATA_LIBRARIES = (
    "_codecs", "collections", "copy_reg", "copyreg", "datetime", "dateutil", "numpy", "pandas", "pytz", "time", "torch",
    "array", "_array", "functools", "_functools", "re",
)  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = ("int", "int_or_bool", "float", "str", "bytes", "bytes_or_str", "bytearray")
_LONGEST_NAME = 1000
_SHORTEST_BLOB = 64


@dataclass(eq=False, slots=True, repr=False)
class Global:
    """A class or a function that the pickle names."""

    module: str
    name: str


@dataclass(eq=False, slots=True, repr=False)
class Instance:
    """Any object of the pickle, a dictionary included."""

    kind: Global
    arguments: tuple[Any, ...] = ()
    items: list[Any] = field(default_factory=list)
    """Keys and values in turn."""
    state: list[Any] = field(default_factory=list)


DICT = Global("builtins", "dict")


class Pickled(NamedTuple):
    value: Any
    blobs: list[bytes | str]
    """Its long strings, in which NumPy keeps an array's values."""
    floats: "array[float]"
    """Every float in it, in order."""
    code: str | None
    """The first thing that whoever loads the file in the usual way would run."""


def unpickle(file: Any, most_opcodes: int, persistent_load: Callable[[Any], Any]) -> Pickled:
    """Read one pickle. For a damaged file, this raises anything."""
    stack: list[Any] = []
    below: list[list[Any]] = []
    memo: dict[int, Any] = {}
    blobs, floats = list[bytes | str](), array("d")
    code: list[str] = []
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        if count > most_opcodes:
            raise ValueError(f"its pickle has over {most_opcodes:,} instructions")
        marked: list[Any] = []
        if pickletools.markobject in opcode.stack_before:
            marked, stack = stack, below.pop()
        given: Any = argument
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP" | "POP_MARK" | "READONLY_BUFFER":
                pass
            case "MARK":
                below.append(stack)
                stack = []
            case "POP" if not stack:
                stack = below.pop()
            case "POP":
                stack.pop()
            case "DUP":
                stack.append(stack[-1])
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT" if 0 <= given <= most_opcodes:
                memo[given] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[given])
            case "NONE" | "NEWTRUE" | "NEWFALSE":
                stack.append(_CONSTANTS[opcode.name])
            case "EMPTY_TUPLE" | "TUPLE":
                stack.append(tuple(marked))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(_take(stack, len(opcode.stack_before)))
            case "EMPTY_LIST" | "LIST" | "EMPTY_SET" | "FROZENSET":
                stack.append(marked)
            case "EMPTY_DICT" | "DICT":
                stack.append(Instance(DICT, items=marked))
            case "APPEND" | "APPENDS" | "ADDITEMS" | "BUILD":
                added = _take(stack, 1) if opcode.name in ("APPEND", "BUILD") else marked
                (stack[-1] if isinstance(stack[-1], list) else stack[-1].state).extend(added)
            case "SETITEM" | "SETITEMS":
                added = _take(stack, 2) if opcode.name == "SETITEM" else marked
                stack[-1].items.extend(added)
            case "GLOBAL":
                stack.append(_global(*given.split(" ")))
            case "STACK_GLOBAL":
                stack.append(_global(*_take(stack, 2)))
            case "REDUCE":
                stack.append(called(code, *_take(stack, 2)))
            case "INST":
                stack.append(called(code, _global(*given.split(" ")), tuple(marked)))
            case "OBJ":
                stack.append(called(code, marked[0], tuple(marked[1:])))
            case "NEWOBJ" | "NEWOBJ_EX":
                stack.append(_instance(*_take(stack, len(opcode.stack_before))[:2]))
            case "BINPERSID":
                stack.append(persistent_load(stack.pop()))
            case _ if given is not None and [kind.name in _LITERALS for kind in opcode.stack_after] == [True]:
                stack.append(given)
                if isinstance(given, float):
                    floats.append(given)
                elif not isinstance(given, int) and len(given) >= _SHORTEST_BLOB:
                    blobs.append(given)
            case _:
                raise ValueError(f"its pickle has a {opcode.name} that torch.save never writes")
    return Pickled(stack.pop(), blobs, floats, next(iter(code), None))


def called(code: list[str], function: Any, arguments: Any) -> Instance:
    """Return the record of a call. If it would run code, that is named in `code`."""
    if isinstance(function, Instance):
        owner, method = function.arguments if function.kind.name == "getattr" else (function.kind, "__call__")
        if isinstance(owner, Global) and owner.module == "zoneinfo":
            return function
        named = [owner.module, owner.name] if isinstance(owner, Global) else []
        code.append(".".join([*named, method[:_LONGEST_NAME]])[:160])
        return _instance(Global("", ""), arguments)
    made = _instance(function, arguments)
    package = made.kind.module.partition(".")[0]
    is_function = package not in _DATA_LIBRARIES and made.kind.name.rpartition(".")[2].islower()
    if made.kind.name not in _CONTAINERS if package in _SYSTEM else is_function:
        code.append(f"{made.kind.module}.{made.kind.name}"[:160])
    return made


def _instance(kind: Any, arguments: Any) -> Instance:
    if not isinstance(kind, Global) or not isinstance(arguments, tuple):
        raise ValueError("its pickle builds an object from what is no class")
    return Instance(kind, arguments)


def _global(module: Any, name: Any) -> Global:
    if not all(isinstance(part, str) and len(part) <= _LONGEST_NAME for part in (module, name)):
        raise ValueError("its pickle names a class by what is no name")
    return Global(module, name)


def _take(stack: list[Any], count: int) -> tuple[Any, ...]:
    return tuple([stack.pop() for _ in range(count)][::-1])
