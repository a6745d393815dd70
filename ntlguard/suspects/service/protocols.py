"""How an image goes to a service, and how its reply is read. Retries, limits and redaction are shared."""

import base64
import json
from abc import ABC, abstractmethod
from typing import Any

from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import as_text
from ntlguard.suspects.answers import Answer, Unreadable
from ntlguard.suspects.service.client import HOW_TO_SEND, Rejected
from ntlguard.suspects.service.request import Service
from ntlguard.suspects.vocabulary import Vocabulary

_LONGEST_TEXT = 300


class ServiceProtocol(ABC):
    def accepts(self, service: Service) -> bool:
        """Whether the address shows that the service speaks this protocol, so that it needs no `--send`."""
        return False

    @abstractmethod
    def encode(self, service: Service, png: bytes) -> dict[str, Any]:
        """Return the arguments of httpx's POST for one image."""

    def decode(self, service: Service, body: bytes, vocabulary: Vocabulary) -> Answer:
        """Read a label or scores from JSON or plain text. Raise `Rejected` if the reply holds none."""
        try:
            text = service.redacted(as_text(body, service.name)).strip()
        except InputError:
            raise Rejected(f"{service.name}: its reply is no text.", "Give the address that returns a label.") from None
        if text.startswith("<"):
            raise Rejected(
                f"{service.name}: it returns HTML, and no answer.", "Give the address of its API, and not of a page."
            )
        reply: Any = text
        try:
            reply = json.loads(text)
        except (ValueError, RecursionError):
            if len(text) > _LONGEST_TEXT or not text.isprintable() or text.startswith(("{", "[")):
                raise Rejected(f"{service.name}: its reply is neither JSON nor a label.", HOW_TO_SEND) from None
        try:
            return vocabulary.read(service.field_of(reply) if text else None)
        except LookupError:
            problem = f"has no --reply-field {service.reply_field}"
        except (Unreadable, OverflowError) as what:
            problem = f"holds {what}"
        raise Rejected(
            f"{service.name}: its reply {problem}, so no answer can be read: {' '.join(text.split())[:120]}",
            "Name the field that holds the label or the scores, as in --reply-field result.label.",
        )


class PlainBytes(ServiceProtocol):
    def encode(self, service: Service, png: bytes) -> dict[str, Any]:
        return {"content": png, "headers": {"content-type": "image/png"}}


class Multipart(ServiceProtocol):
    def encode(self, service: Service, png: bytes) -> dict[str, Any]:
        return {"files": {service.send_field: ("image.png", png, "image/png")}}


class Base64Json(ServiceProtocol):
    def encode(self, service: Service, png: bytes) -> dict[str, Any]:
        body: Any = base64.b64encode(png).decode()
        for step in reversed(service.send_field.split(".")):
            body = [body] if step == "0" else {step: body}
        return {"json": body}


PROTOCOLS: dict[str, ServiceProtocol] = {
    "bytes": PlainBytes(),
    "multipart": Multipart(),
    "json": Base64Json(),
}


def protocol_for(service: Service) -> ServiceProtocol:
    if service.send is not None:
        require_choice("--send", service.send, PROTOCOLS)
        return PROTOCOLS[service.send]
    return next((protocol for protocol in PROTOCOLS.values() if protocol.accepts(service)), PROTOCOLS["bytes"])
