"""List the releases under a folder."""

from datetime import UTC, datetime

from ntlguard.api._command import takes
from ntlguard.api.flags.ownership import ReleasesFlags
from ntlguard.core.errors import InputError
from ntlguard.core.files import as_path
from ntlguard.core.results.verification import Release, ReleasesResult
from ntlguard.vault.folder import Vault
from ntlguard.vault.ledger import customers_in, lost_ledger
from ntlguard.vault.timestamps import stated_time


@takes(ReleasesFlags)
def releases(flags: ReleasesFlags) -> ReleasesResult:
    """List every marked release in the private folders under a folder, with its customers.

    Returns:
        The releases, the oldest first, and a warning for each key, reference or ledger that is missing.

    Example:
        >>> for release in ntlguard.releases("models").releases:
        ...     print(release.claim, release.customers)
    """
    if not (path := as_path(flags.folder)).is_dir():
        raise InputError(f"{path}: there is no such folder.", "Give a folder that holds private folders.")
    found, warnings = [], list[str]()
    for vault in Vault.under(path):
        customers, claims = customers_in([vault]), vault.claims()
        needed = [vault.key] * bool(claims) + [vault.reference(kept.claim.salt) for kept in claims if kept.claim.salt]
        warnings += [f"{file} is missing, and verify needs it." for file in needed if not file.exists()]
        warnings += filter(None, [lost_ledger(vault)])
        found += [
            Release(
                claim=kept.handed_out,
                private=vault.private,
                date=datetime.fromtimestamp(kept.file.stat().st_mtime, UTC).isoformat(timespec="seconds"),
                tensor_digest=kept.claim.tensor_digest,
                evidence=kept.claim.tests,
                timestamp=stated_time(kept.handed_out),
                customers=customers.get(kept.claim.salt or "", []),
                owner=kept.claim.owner,
            )
            for kept in reversed(claims)
        ]
    return ReleasesResult(releases=sorted(found, key=lambda release: release.date), warnings=warnings)
