"""Files from the Hugging Face Hub. `HF_ENDPOINT`, `HF_TOKEN` and `HF_HUB_OFFLINE` apply as in its own client."""

import os
from pathlib import Path
from typing import Any

from ntlguard.core.errors import brief
from ntlguard.core.progress import muted


class NotOnHub(ConnectionError):
    """The Hub has no such file for this user, or may not be asked."""


def hub_file(repository: str, file: str, **options: Any) -> Path:
    """`options` are those of `hf_hub_download`."""
    return Path(_download(repository, file, **options))


def hub_file_size(repository: str, file: str, revision: str | None) -> int:
    return int(_download(repository, file, revision=revision, dry_run=True).file_size)


def is_known_absent(repository: str, file: str, commit: str) -> bool:
    """Whether the cache remembers that this commit has no such file."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, file, revision=commit)
    return found is not None and not isinstance(found, str)


def _download(repository: str, file: str, **options: Any) -> Any:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HFValidationError, OfflineModeIsEnabled

    try:
        with muted("huggingface_hub"):  # It logs each retry.
            return hf_hub_download(repository, file, endpoint=os.environ.get("HF_ENDPOINT"), **options)
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        cause = error.__cause__ or error
        status = next(
            filter(None, (getattr(getattr(raised, "response", None), "status_code", 0) for raised in (error, cause))), 0
        )
        is_absent = status in (401, 403, 404) or isinstance(cause, HFValidationError | OfflineModeIsEnabled)
        raise (NotOnHub if is_absent else ConnectionError)(brief(cause)) from error
