"""Give each customer a copy that names them if it leaks."""

from ntlguard.api._command import takes
from ntlguard.api._shared import find_protection
from ntlguard.api.flags.ownership import IssueFlags
from ntlguard.core.errors import InputError
from ntlguard.core.files import as_path, optional_path
from ntlguard.core.results.delivery import IssueResult
from ntlguard.delivery.customers import Customer, read_customers
from ntlguard.delivery.run import run_issuing


@takes(IssueFlags)
def issue(flags: IssueFlags) -> IssueResult:
    """Write a copy of a marked model for each customer, with noise of their own, and record it in the ledger.

    Returns:
        Each customer's file, and the ledger.

    Example:
        >>> made = ntlguard.issue("marked.safetensors", to="Acme Ltd", out="copies")
        >>> print(ntlguard.verify(made.copies[0].file, key=made.key).leaked_by)
    """
    if (flags.to is None) == (flags.customers is None):
        raise InputError("issue: it needs to know who gets a copy.", "Give either --to NAME or --customers CSV.")
    if flags.customers is not None and flags.seal is not None:
        raise InputError(
            "--seal: each customer needs a key of their own.", "Put those into a column 'recipient' of --customers."
        )
    if isinstance(flags.to, list | tuple | set):
        raise InputError("--to: it takes one name.", "Issue to each in turn, or list them in a file for --customers.")
    if flags.customers is None:
        listed = [Customer.of(str(flags.to), None if flags.seal is None else str(flags.seal), "--to", "--seal")]
    else:
        listed = read_customers(as_path(flags.customers))
    model, out, key = as_path(flags.model), as_path(flags.out), optional_path(flags.key)
    return run_issuing(model, listed, out, key, flags.weights, find_protection, force=flags.force)
