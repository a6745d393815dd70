"""Files from the Hugging Face Hub. `HF_ENDPOINT`, `HF_TOKEN` and `HF_HUB_OFFLINE` apply as in its own client."""

import logging
import os
from pathlib import Path
from typing import Any

from ntlguard.core.errors import brief


def hub_file(repository: str, file: str, **options: Any) -> Path:
    """Download one file, without the client's log of each retry. `options` are those of `hf_hub_download`."""
    from huggingface_hub import hf_hub_download

    log = logging.getLogger("huggingface_hub")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(repository, file, endpoint=os.environ.get("HF_ENDPOINT"), **options))
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise ConnectionError(brief(error.__cause__ or error)) from error
    finally:
        log.setLevel(level)
