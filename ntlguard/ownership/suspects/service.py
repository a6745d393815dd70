"""A web service as a suspect."""

import hashlib
import json
from typing import Any

from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.files import as_text
from ntlguard.core.spec import Preprocessing
from ntlguard.data.cache import private_cache
from ntlguard.data.pixels import as_png
from ntlguard.ownership.replies import DECLINED, Responder
from ntlguard.ownership.service.client import HOW_TO_SEND, Client, OutOfRequests, Rejected
from ntlguard.ownership.service.journal import Journal
from ntlguard.ownership.service.request import Service
from ntlguard.ownership.suspects.answers import Answer, Unreadable
from ntlguard.ownership.suspects.base import Access, Hints, Suspect
from ntlguard.ownership.suspects.vocabulary import Vocabulary

_LONGEST_TEXT = 300
_MOST_FAILURES_IN_A_ROW = 16


class ServiceSuspect(Suspect):
    """Each image is posted once, and its answer saved as it comes."""

    access = Access.LABELS | Access.SCORES
    metered = True

    @classmethod
    def accepts(cls, given: object) -> bool:
        return isinstance(given, Service)

    def __init__(self, given: Service, hints: Hints) -> None:
        super().__init__(given, hints)
        said = hints.described()
        self.name, self.preprocessing, self.classes = given.name, said.preprocessing(), said.classes or hints.classes()
        self._service, self._vocabulary = given, Vocabulary(self.classes, blank=DECLINED)
        self._journal = Journal(hints.answers or private_cache("answers"), given)
        self._client = Client(given, hints.max_queries)
        self._failures = 0
        self.requests = 0

    def responder(self, preprocessing: Preprocessing) -> Responder:
        return lambda images: self._vocabulary.reply_of(list(map(self._answer, images)))

    def close(self, *, finished: bool) -> None:
        self._client.close()
        self._journal.close(finished=finished)

    def _answer(self, image: Tensor) -> Answer | None:
        """None where it was not asked, or failed."""
        digest = hashlib.sha256(str(tuple(image.shape)).encode() + image.byte().numpy().tobytes()).hexdigest()[:32]
        if digest not in self._journal.answers:
            try:
                self._journal.keep(digest, self._read(self._client.post(as_png(image))))
                self._failures = 0
                self.saved = (
                    f"{len(self._journal.answers):,} answers are saved, and the same command goes on from them."
                )
            except OutOfRequests:
                return None
            except Rejected:
                self._failures += 1
                if not self._journal.answers or self._failures >= _MOST_FAILURES_IN_A_ROW:
                    raise
                return None
            finally:
                self.requests = self._client.requests
        return self._journal.answers[digest]

    def _read(self, body: bytes) -> Answer:
        try:
            text = self._service.redacted(as_text(body, self.name)).strip()
        except InputError:
            raise Rejected(f"{self.name}: its reply is no text.", "Give the address that returns a label.") from None
        if text.startswith("<"):
            raise Rejected(
                f"{self.name}: it returns HTML, and no answer.", "Give the address of its API, and not of a page."
            )
        reply: Any = text
        try:
            reply = json.loads(text)
        except (ValueError, RecursionError):
            if len(text) > _LONGEST_TEXT or not text.isprintable() or text.startswith(("{", "[")):
                raise Rejected(f"{self.name}: its reply is neither JSON nor a label.", HOW_TO_SEND) from None
        try:
            return self._vocabulary.read(self._service.field_of(reply) if text else None)
        except LookupError:
            problem = f"has no --reply-field {self._service.reply_field}"
        except (Unreadable, OverflowError) as what:
            problem = f"holds {what}"
        raise Rejected(
            f"{self.name}: its reply {problem}, so no answer can be read: {' '.join(text.split())[:120]}",
            "Name the field that holds the label or the scores, as in --reply-field result.label.",
        )
