"""A `--config` file."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from ntlguard.core.errors import InputError
from ntlguard.core.files import as_text, read_small


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # PyYAML keeps the last of two equal keys and says nothing.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text, but that is how learning rates are written.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_config(path: Path) -> dict[str, Any]:
    try:
        fields = yaml.load(as_text(read_small(path, "config file"), f"--config {path}"), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"--config {path}: not valid YAML{line}: {error.problem}.", "Correct the file.") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"--config {path}: not readable as YAML.", "Save it as UTF-8 text.") from None
    if fields is None:
        return {}
    if not isinstance(fields, dict):
        raise InputError(
            f"--config {path}: it holds no settings.", "Write one 'name: value' per line, as in 'size: 32'."
        )
    return fields
