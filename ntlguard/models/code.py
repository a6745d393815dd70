"""The user's own code for a network. Only an argument names it: never a model's file, its folder or a run's record."""

import copy
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ntlguard.core.errors import InputError, NtlguardError, brief, suggest
from ntlguard.core.files import as_path

OWN_CODE = "py"
"""In place of an architecture's name."""
HOW_TO_NAME = "Give --backbone py:FILE.py:FUNCTION, where that function returns the network."
_COUNTS = ("num_classes", "n_classes", "nb_classes", "classes", "num_labels", "num_outputs", "n_outputs")

Backbone = str | nn.Module | Callable[..., nn.Module]


@dataclass(frozen=True)
class Code:
    name: str
    function: Callable[..., Any]
    folder: Path | None = None
    """Where its imports are looked for first."""

    @classmethod
    def of(cls, given: Backbone) -> "Code":
        """From `py:FILE.py:FUNCTION`, `py:MODULE:FUNCTION`, a function, or a module that is then only copied."""
        if isinstance(given, nn.Module):
            return cls(type(given).__name__, lambda: _copy_of(given))
        if not isinstance(given, str):
            return cls(getattr(given, "__name__", "the function"), given)
        place, _, name = given.removeprefix(f"{OWN_CODE}:").rpartition(":")
        if not place or not name:
            raise InputError(f"--backbone {given}: it names no file and function.", HOW_TO_NAME)
        file = as_path(place).absolute() if place.endswith(".py") else None
        if file and not file.is_file():
            raise InputError(f"--backbone {given}: there is no file {file}.", "Check the path.")
        folder = file.parent if file else Path.cwd()
        with _running(given, folder):
            module = _import_file(file) if file else importlib.import_module(place)
        if not callable(function := getattr(module, name, None)):
            raise InputError(
                f"--backbone {given}: it has no function '{name}'.{suggest(name, dir(module))}", HOW_TO_NAME
            )
        return cls(given, cls.of(function).function, folder)

    def build(self, outputs: int) -> nn.Module:
        """The function is told the number of outputs only if it asks for that."""
        with _running(self.name, self.folder):
            parameters = [
                parameter
                for parameter in inspect.signature(self.function).parameters.values()
                if "VAR" not in parameter.kind.name
            ]
            asked = [parameter.name for parameter in parameters if parameter.name in _COUNTS]
            needed = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
            network = self.function(**dict.fromkeys((asked or needed)[:1], outputs))
        if not isinstance(network, nn.Module):
            raise InputError(
                f"--backbone {self.name}: it returned {type(network).__name__}, and no torch.nn.Module.",
                "Have the function return the network.",
            )
        return getattr(network, "_orig_mod", network).cpu().float()  # Without torch.compile's wrapper.


def _copy_of(module: nn.Module) -> nn.Module:
    """Pruning and weight_norm keep a computed weight, which cannot be copied as it is. Their hooks make it anew."""
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    computed = (value for value in attributes if isinstance(value, Tensor) and not value.is_leaf)
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in computed})


def _import_file(file: Path) -> object:
    spec = importlib.util.spec_from_file_location(f"_backbone_{file.stem}", file)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)  # Dataclasses look their module up.
    spec.loader.exec_module(module)
    return module


@contextmanager
def _running(name: str, folder: Path | None) -> Iterator[None]:
    before = list(sys.path)
    sys.path[:0] = [str(folder)] if folder else []
    try:
        with redirect_stdout(sys.stderr):  # stdout holds only the result.
            yield
    except (NtlguardError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"--backbone {name}: your code raised {type(error).__name__} ({brief(error)}).",
            "It must import without side effects, and its function take no argument but the number of classes.",
        ) from error
    finally:
        sys.path[:] = before
