"""Published weights."""

from collections.abc import Iterator
from contextlib import contextmanager

from ntlguard.core.errors import MachineError
from ntlguard.core.hub import hub_file


@contextmanager
def fetching(backbone: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A file that came damaged can raise anything.
        raise MachineError(
            f"--backbone {backbone}: its pretrained weights could not be fetched from huggingface.co "
            f"({type(error.__cause__ or error).__name__}).",
            "Check the network, or train from scratch with --no-pretrained or --backbone compact.",
        ) from error


def published_weights(repository: str) -> str:
    from huggingface_hub import try_to_load_from_cache

    # A cached file needs no network, and keeps later runs on the same weights.
    cached = try_to_load_from_cache(repository, "model.safetensors")
    return cached if isinstance(cached, str) else str(hub_file(repository, "model.safetensors"))
