"""Put a marking on disk. The private folder comes first, so no marked model exists without its key and reference."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial

from ntlguard.evidence.reference import Reference
from ntlguard.formats.base import ModelFormat
from ntlguard.formats.tensors import tensor_digest
from ntlguard.formats.threads import in_background
from ntlguard.marking.embed import Marking
from ntlguard.marking.plan import MarkRequest, output_of
from ntlguard.vault.folder import Vault
from ntlguard.vault.keeping import keep_key
from ntlguard.vault.keys.claim import make_claim
from ntlguard.vault.keys.key import Key


class Release:
    def __init__(self, request: MarkRequest, stored: ModelFormat, vault: Vault, key: Key, stack: ExitStack) -> None:
        """The output stays locked until `stack` closes."""
        self._request, self._stored, self._vault, self._key, self._stack = request, stored, vault, key, stack
        self._storing: Future[None] | None = None

    def begin(self, reference: Reference) -> Future[None]:
        """Keep the key, and start to write the reference. A large one is then written while the noise is drawn."""
        if self._storing is None:
            self._stack.enter_context(self._vault.locked())
            output_of(self._request, self._stored)  # Checked again under the lock.
            keep_key(self._vault, self._key)
            self._storing = in_background(partial(self._vault.store_reference, reference.salt, reference.serialise()))
            self._stack.callback(wait, [self._storing])
        return self._storing

    def finish(self, marking: Marking, tests: Sequence[str]) -> None:
        storing = self.begin(marking.reference)
        digest = in_background(partial(tensor_digest, self._stored.changed(marking.changes)))
        files = self._stored.files(marking.changes, self._vault.model)
        with self._vault.staged(files) as ready:
            storing.result()
            claim = make_claim(self._key, digest.result(), marking.reference.salt, tests, self._request.owner)
            self._vault.store(claim)
            self._vault.publish(ready, claim)
