"""Recognise a customer's copy, in whatever form. The customer would be blamed for every model that is made from it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.evidence.reference import reference_of
from ntlguard.evidence.tracing import Tracer
from ntlguard.evidence.weights.detect import WeightsEvidence, residuals
from ntlguard.evidence.weights.noise import noise_for
from ntlguard.formats.tensors import Tensors, tensor_digest
from ntlguard.vault.folder import Vault, keys_of
from ntlguard.vault.keys.noise import Noise
from ntlguard.vault.ledger import customers_in, read_ledger


def require_no_customers_copy(model: Path, tensors: Tensors, vaults: Iterable[Vault]) -> None:
    for customer in (customer for vault in vaults for customer in _customers_behind(tensors, vault)):
        raise InputError(
            f"{model}: this is the copy of the customer '{customer}', or was made from it. They would be blamed for "
            "every model that is made from it.",
            "Give the marked model that it was issued from.",
        )


def _customers_behind(tensors: Tensors, vault: Vault) -> Iterator[str]:
    if not (entries := read_ledger(vault)):
        return
    digest, tracer = tensor_digest(tensors), Tracer(customers_in([vault]))
    yield from (entry.customer for entry in entries if entry.tensor_digest == digest)
    for key in keys_of([vault]):
        issued = (stored for stored in vault.claims(key) if stored.claim.salt in tracer.customers)
        for stored in (stored for stored in issued if stored.claim.tensor_digest != digest):
            with suppress(InputError):  # Without its reference, nobody can be blamed either.
                reference = reference_of(stored)
                parts, noise = residuals(tensors, reference, quick=True), Noise.of(key, reference.salt)
                tracer.look(WeightsEvidence.kind, 1, parts, reference, noise_for(reference, noise))
            yield from (leak.customer for leak in tracer.leaks)
