"""From a MODEL argument to a file, a folder or a module. A Hub id is downloaded, without any code that it has."""

import os
import re
from contextlib import nullcontext, suppress
from pathlib import Path

from torch import nn

from ntlguard.core.errors import InputError, MachineError
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.hub import NotOnHub, hub_file, hub_file_size, is_known_absent
from ntlguard.core.progress import note
from ntlguard.formats import model_suffixes
from ntlguard.formats.extras import WEIGHTS_OF_MODULES, subfolders_named_in
from ntlguard.formats.folder import WEIGHTS_IN_FOLDERS, shards_in
from ntlguard.formats.refusals import require_model_size

ModelLike = PathLike | nn.Module
_HUB_ID = re.compile(
    r"(?P<said>hf[-_]hub:)?(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?", re.ASCII
)
_OPTIONAL = (
    "preprocessor_config.json", "processor_config.json", "README.md", "LICENSE", "tokenizer_config.json",
    "tokenizer.json", "vocab.txt", "vocab.json", "modules.json", "generation_config.json",
)  # fmt: skip
_TOKENIZER = (
    "merges.txt", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "chat_template.json",
    "tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model", "source.spm", "target.spm", "bpe.codes",
    "normalizer.json",
)  # fmt: skip
_SENTENCE_TRANSFORMERS = ("sentence_bert_config.json", "config_sentence_transformers.json")
_SUBFOLDER = re.compile(r"\d+_\w+", re.ASCII)


def locate_model(given: ModelLike) -> Path | nn.Module:
    """What exists on the disk wins over a Hub id."""
    if isinstance(given, nn.Module):
        return given
    path, named = as_path(given), _HUB_ID.fullmatch(given) if isinstance(given, str) else None
    if os.path.exists(path):
        return path
    if not named or (not named["said"] and path.suffix in (*model_suffixes(), ".json")):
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

    def fetch_optional(*names: str) -> None:
        for name in (name for name in names if not is_known_absent(repository, name, folder.name)):
            with suppress(NotOnHub):
                fetch(name)

    weights = next((name for name in WEIGHTS_IN_FOLDERS if (folder / name).exists()), None)
    with suppress(ConnectionError) if weights else nullcontext():  # A cached model needs no network.
        fetch_optional(*_OPTIONAL)
        if any((folder / name).exists() for name in _OPTIONAL if name.startswith(("tokenizer", "vocab"))):
            fetch_optional(*_TOKENIZER)
        if (folder / "modules.json").exists():
            modules = sorted(filter(_SUBFOLDER.fullmatch, subfolders_named_in(folder)))
            files = (f"{module}/{name}" for module in modules for name in ("config.json", *WEIGHTS_OF_MODULES))
            fetch_optional(*_SENTENCE_TRANSFORMERS, *files)
    for name in [weights] if weights else WEIGHTS_IN_FOLDERS:
        with suppress(NotOnHub):
            fetch(name)
            fetch(*shards_in(folder / name) if name.endswith(".json") else ())
            return folder
    raise NotOnHub("it has no PyTorch weights")
