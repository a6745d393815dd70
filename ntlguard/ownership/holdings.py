"""The claims that a key opens in the owner's private folders, and their references."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.files import write_atomic
from ntlguard.keys.claim import Claim, claim_bytes, read_claim, token_beside
from ntlguard.keys.key import Key
from ntlguard.ownership.reference import Reference, read_reference
from ntlguard.workspace.folder import Workspace


@dataclass(frozen=True)
class Holding:
    claim: Claim
    home: Workspace

    def reference(self) -> Reference:
        assert self.claim.salt is not None
        return read_reference(self.home.reference(self.claim.salt), self.claim.salt)


def homes_near(key: Path, *others: Workspace | None) -> list[Workspace]:
    """The key's own folder and these. Then the private folders beside it, since a key may serve several models."""
    among = key.parent.parent if key.parent.suffix == ".private" else key.parent
    beside = map(Workspace.of_private, sorted(among.glob("*.private")))
    homes = [Workspace.of_key(key), *filter(None, others), *beside]
    return [*homes, *(home.inner for home in homes if home.inner.private.is_dir())]


def holdings_of(key: Key, homes: Iterable[Workspace]) -> list[Holding]:
    """Each once, and each folder's newest first. A key may serve several models."""
    found: dict[str, Holding] = {}
    for home in homes:
        for claim in claims_in(home):
            if claim.is_opened_by(key):
                found.setdefault(claim.commitment, Holding(claim, home))
    return list(found.values())


def claims_in(home: Workspace) -> Iterator[Claim]:
    return (claim for _, claim in _claims_at(_kept(home)))


def dated_file_of(claim: Claim, homes: Iterable[Workspace]) -> Path | None:
    """A file that holds this claim, and has a timestamp beside it."""
    dated = (path for home in homes for path in (home.claim, *_kept(home)) if token_beside(path).is_file())
    return next((path for path, it in _claims_at(dated) if it == claim), None)


def _kept(home: Workspace) -> list[Path]:
    return sorted(filter(Path.is_file, home.claims.glob("*.json")), key=os.path.getmtime, reverse=True)


def _claims_at(paths: Iterable[Path]) -> Iterator[tuple[Path, Claim]]:
    for path in paths:
        with suppress(InputError):
            yield path, read_claim(path)


def references_of(holdings: Iterable[Holding]) -> list[Reference]:
    by_salt = {holding.claim.salt: holding for holding in holdings if holding.claim.salt}
    return [holding.reference() for holding in by_salt.values()]


def keep_claim(home: Workspace, claim: Claim, reference: Reference | None = None) -> Path:
    """Nothing here is ever replaced or deleted: a copy of an earlier model may still turn up."""
    if reference:
        write_atomic(home.reference(reference.salt), reference.serialise(), private=True)
    path = next((path for path, it in _claims_at(_kept(home)) if it == claim), None)
    if path is None:
        path = home.claims / f"{claim.tensor_digest}.json"
        path = path.with_stem(f"{path.stem}-{claim.commitment[:16]}") if path.exists() else path
        write_atomic(path, claim_bytes(claim))
    return path
