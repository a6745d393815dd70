"""From a MODEL argument to a file, a folder or a module. A Hub id is downloaded, without any code that it has."""

import os
import re
from contextlib import suppress
from pathlib import Path

from torch import nn

from ntlguard.core.errors import InputError, MachineError
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.hub import NotOnHub, hub_file, hub_file_size
from ntlguard.core.progress import note
from ntlguard.models.io.stored import WEIGHTS_IN_FOLDERS, shards_in
from ntlguard.models.io.weights import require_model_size
from ntlguard.workspace.folder import MODEL_SUFFIXES

ModelLike = PathLike | nn.Module
_HUB_ID = re.compile(
    r"(?P<said>hf[-_]hub:)?(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?", re.ASCII
)
_OPTIONAL = ("preprocessor_config.json", "processor_config.json", "README.md", "LICENSE")


def locate_model(given: ModelLike) -> Path | nn.Module:
    """What exists on the disk wins over a Hub id."""
    if isinstance(given, nn.Module):
        return given
    path, named = as_path(given), _HUB_ID.fullmatch(given) if isinstance(given, str) else None
    if os.path.exists(path):
        return path
    if not named or (not named["said"] and path.suffix in (*MODEL_SUFFIXES, ".json")):
        raise InputError(f"{path}: no such file or folder, so the model cannot be read.", "Check the path.")
    try:
        folder = _download(named["repository"], named["revision"])
    except ConnectionError as error:
        if isinstance(error, NotOnHub) or os.path.isdir(named["owner"]):
            raise InputError(
                f"{given}: no such file or folder, and the Hugging Face Hub gives no such model ({error}).",
                "Check the path or the id. A private model needs HF_TOKEN.",
            ) from error
        raise MachineError(
            f"{given}: no such file or folder, and the Hugging Face Hub cannot be reached ({error}).",
            "Check the path, or the network.",
        ) from error
    note(f"{given} is a model of the Hugging Face Hub. Its copy is in {folder}.")
    return folder


def _download(repository: str, revision: str | None) -> Path:
    """The Hub's cache keeps the files of one commit in one folder, which has the commit's name."""
    folder = hub_file(repository, "config.json", revision=revision).parent

    def fetch(*names: str) -> None:
        if missing := [name for name in names if not (folder / name).exists()]:
            require_model_size(repository, sum(hub_file_size(repository, name, revision) for name in missing))
        for name in missing:
            hub_file(repository, name, revision=revision)

    is_cached = any((folder / name).exists() for name in WEIGHTS_IN_FOLDERS)  # Then it needs no network.
    for name in _OPTIONAL:
        with suppress(ConnectionError if is_cached else NotOnHub):
            fetch(name)
    for name in WEIGHTS_IN_FOLDERS:
        with suppress(NotOnHub):
            fetch(name)
            fetch(*shards_in(folder / name) if name.endswith(".json") else ())
            return folder
    raise NotOnHub("it has no PyTorch weights")
