"""Web addresses, and one request whose reply is bounded in size and time."""

import re
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_REPLY_BYTES

if TYPE_CHECKING:
    import httpx2

_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")


def is_url(given: object) -> bool:
    return isinstance(given, str) and given.lower().startswith(("http://", "https://"))


@dataclass(frozen=True)
class Address:
    name: str
    """Without a query or a password."""
    is_local: bool

    @classmethod
    def parse(cls, url: str) -> Self | None:
        try:
            parts = urlsplit(url)
            host = parts.hostname if parts.port != 0 and url.isprintable() else None
        except ValueError:
            return None
        name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        return cls(name, bool(_LOOPBACK.fullmatch(host))) if host else None


def post(
    client: "httpx2.Client", url: str, name: str, seconds: float, **request: Any
) -> tuple["httpx2.Response", bytes]:
    """Return the response and its body. `name` stands for the address in messages."""
    import httpx2

    body, deadline = bytearray(), time.monotonic() + seconds
    with client.stream("POST", url, **request) as response:
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise InputError(f"{name}: its reply is over {MAX_REPLY_BYTES >> 20} MiB.", "Check the address.")
            if time.monotonic() > deadline:  # The client's own limit is for each chunk.
                raise httpx2.ReadTimeout("timed out")
    return response, bytes(body)
