"""Have an authority date a claim."""

from ntlguard.api._command import takes
from ntlguard.api.flags.ownership import TimestampFlags
from ntlguard.core.errors import InputError
from ntlguard.core.files import as_path, require_free, write_atomic
from ntlguard.core.results.delivery import TimestampResult
from ntlguard.vault.keys.claim import token_beside
from ntlguard.vault.timestamps import DatedClaim, Roots, request_token


@takes(TimestampFlags)
def timestamp(flags: TimestampFlags) -> TimestampResult:
    """Get an RFC 3161 token for a claim, and store it beside the claim. The authority sees only a hash.

    Returns:
        The token's file, and its time.

    Example:
        >>> ntlguard.timestamp("marked.claim.json", tsa="https://tsa.example.com", tsa_root="root.pem")
    """
    path = as_path(flags.claim)
    dated, roots = DatedClaim.read(path), None if flags.tsa_root is None else Roots.read(as_path(flags.tsa_root))
    file = token_beside(path)
    if dated.token:
        raise InputError(
            f"{file}: the claim has a timestamp already, of {dated.token.time}, and that is never replaced.",
            "For a second authority's, timestamp a copy of the claim.",
        )
    require_free(file, "The timestamp", force=False)
    token = request_token(dated.content, flags.tsa)
    if roots:
        token.require_signed(dated.content, roots)
    write_atomic(file, token.content, replace=False)
    return TimestampResult(claim=path, token=file, timestamp=token.time, authority=token.authority, checked=bool(roots))
