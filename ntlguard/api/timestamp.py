"""Have an authority date a claim."""

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path, require_free, write_atomic
from ntlguard.keys.claim import token_beside
from ntlguard.ownership.timestamps import DatedClaim, Roots, request_token
from ntlguard.results.delivery import TimestampResult


def timestamp(claim: PathLike, *, tsa: str, tsa_root: PathLike | None = None) -> TimestampResult:
    """Get an RFC 3161 token for a claim, and store it beside the claim. The authority sees only a hash.

    Args:
        claim: The `.claim.json` file beside a marked model.
        tsa: The address of a timestamp authority. There is no default.
        tsa_root: Its root certificate, to check the token before it is stored.

    Returns:
        The token's file, and its time.

    Example:
        >>> ntlguard.timestamp("marked.claim.json", tsa="https://tsa.example.com", tsa_root="root.pem")
    """
    path = as_path(claim)
    dated, roots = DatedClaim.read(path), None if tsa_root is None else Roots.read(as_path(tsa_root))
    file = token_beside(path)
    if dated.token:
        raise InputError(
            f"{file}: the claim has a timestamp already, of {dated.token.time}, and that is never replaced.",
            "For a second authority's, timestamp a copy of the claim.",
        )
    require_free(file, "The timestamp", force=False)
    token = request_token(dated.content, tsa)
    if roots:
        token.require_signed(dated.content, roots)
    write_atomic(file, token.content, replace=False)
    return TimestampResult(claim=path, token=file, timestamp=token.time, authority=token.authority, checked=bool(roots))
