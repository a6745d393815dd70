"""How a service wants to be asked. Its address, headers and token may all be secret, so no message quotes them."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import quote, urlsplit

from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.progress import note

SENDS = ("bytes", "multipart", "json")
TOKEN_VARIABLE = "NTLGUARD_TOKEN"
DEFAULT_RATE, DEFAULT_TIMEOUT = 10, 30
_TOKEN = "{token}"
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*:\s*([ -~]*)", re.ASCII)
_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")
# A shorter one would also be found where it is not meant.
_SHORTEST_SECRET = 6

Headers = Mapping[str, str] | Sequence[str] | str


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


@dataclass(frozen=True, kw_only=True)
class Service:
    url: str = field(repr=False)
    """As it was given, perhaps with `{token}` in it."""
    headers: dict[str, str] = field(repr=False)
    token: str = field(repr=False)
    send: str
    send_field: str
    reply_field: str | None
    rate: float
    timeout: float
    place: Address

    @classmethod
    def of(
        cls,
        url: str,
        *,
        send: str | None = None,
        send_field: str | None = None,
        reply_field: str | None = None,
        headers: Headers | None = None,
        token_env: str | None = None,
        rate: float | None = None,
        timeout: float | None = None,
    ) -> Self:
        """From the flags."""
        if (address := Address.parse(url)) is None:
            raise InputError("The suspect's address cannot be read.", "Write it as https://HOST/PATH.")
        require_choice("--send", send or "bytes", SENDS)
        if send_field is not None and send not in ("multipart", "json"):
            raise InputError("--send-field: plain bytes have no field.", "Add --send multipart or --send json.")
        for flag, value in (("--rate", rate), ("--timeout", timeout)):
            if value is not None and not 1e-3 <= value <= 1e6:
                raise InputError(f"{flag}: {value:g} is out of range.", "Give a number from 0.001 to 1,000,000.")
        given = _headers(headers or ())
        has_place = any(_TOKEN in text for text in (url, *given.values()))
        token = _token(token_env, needed=has_place)
        if token and not has_place:
            given.setdefault("authorization", f"Bearer {_TOKEN}")
        if token and address.name.startswith("http:") and not address.is_local:
            note("Warning: the address starts with http, so the token is sent unencrypted.")
        return cls(
            url=url,
            headers=given,
            token=token,
            send=send or "bytes",
            send_field=send_field or ("file" if send == "multipart" else "image"),
            reply_field=reply_field,
            rate=rate or (float("inf") if address.is_local else DEFAULT_RATE),
            timeout=timeout or DEFAULT_TIMEOUT,
            place=address,
        )

    @property
    def name(self) -> str:
        return self.redacted(self.place.name)

    @property
    def address(self) -> str:
        return self.url.replace(_TOKEN, quote(self.token, safe=""))

    def redacted(self, text: str) -> str:
        parts = urlsplit(self.url)
        given = [*self.headers.values(), *(it.partition("=")[2] for it in parts.query.split("&")), parts.password or ""]
        secrets = {self.token, quote(self.token, safe=""), *(word for it in given for word in it.split()[-1:])}
        for secret in sorted(secrets - {_TOKEN}, key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) >= _SHORTEST_SECRET else text
        return text

    def request(self, png: bytes) -> dict[str, Any]:
        """The arguments of a POST."""
        headers = {name: value.replace(_TOKEN, self.token) for name, value in self.headers.items()}
        if self.send == "bytes":
            return {"content": png, "headers": {"content-type": "image/png", **headers}}
        if self.send == "multipart":
            return {"files": {self.send_field: ("image.png", png, "image/png")}, "headers": headers}
        body: Any = base64.b64encode(png).decode()
        for step in reversed(self.send_field.split(".")):
            body = [body] if step == "0" else {step: body}
        return {"json": body, "headers": headers}

    def field_of(self, reply: Any) -> Any:
        """Raises LookupError if the reply lacks it."""
        for step in self.reply_field.split(".") if self.reply_field else ():
            if not isinstance(reply, dict) and not (isinstance(reply, list) and step.isdecimal()):
                raise LookupError(step)
            reply = reply[step] if isinstance(reply, dict) else reply[int(step)]
        return reply


def _headers(given: Headers) -> dict[str, str]:
    lines = (
        [f"{name}: {it}" for name, it in given.items()]
        if isinstance(given, Mapping)
        else [given]
        if isinstance(given, str)
        else given
    )
    found = {}
    for number, line in enumerate(lines, 1):
        if not (header := _HEADER.fullmatch(line.strip())):
            raise InputError(
                f"--header: number {number} cannot be read.", "Write it in ASCII, as in 'X-Api-Key: {token}'."
            )
        found[header[1].lower()] = header[2]
    return found


def _token(variable: str | None, *, needed: bool) -> str:
    token = os.environ.get(variable or TOKEN_VARIABLE, "").strip()
    # Somebody may give the token itself in place of the name, so that is not repeated either.
    origin = "--token-env: that environment variable" if variable else TOKEN_VARIABLE
    if not token and (variable or needed):
        raise InputError(f"{origin} is not set.", "Put the token into an environment variable, and give its name.")
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{origin} holds more than one line of ASCII.", "Put only the token into it.")
    return token
