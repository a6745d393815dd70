"""What `issue` and `timestamp` return."""

from pathlib import Path

from ntlguard.core.results.base import Record, Result


class IssuedCopy(Record):
    customer: str
    file: Path
    sealed: bool
    sha256: str
    tensor_digest: str
    again: bool
    """Whether the ledger had this customer already, for this model. The weights are then the same as before."""


class IssueResult(Result):
    copies: list[IssuedCopy]
    evidence: list[str]
    """The kinds that name the customer."""
    key: Path
    claim: Path
    ledger: Path
    warnings: list[str]
    seconds: float


class TimestampResult(Result):
    claim: Path
    token: Path
    timestamp: str
    """In ISO 8601, in UTC."""
    authority: str
    checked: bool
    """Whether its signature was checked against `--tsa-root`."""
