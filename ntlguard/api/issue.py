"""Give each customer a copy that names them if it leaks."""

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path, optional_path
from ntlguard.core.memory import reporting_memory
from ntlguard.delivery.customers import Customer, read_customers
from ntlguard.delivery.run import run_issuing
from ntlguard.keys.key import remembering_piped_keys
from ntlguard.results.delivery import IssueResult


@reporting_memory()
@remembering_piped_keys()
def issue(
    model: PathLike,
    *,
    out: PathLike = "copies",
    to: str | None = None,
    customers: PathLike | None = None,
    seal: str | None = None,
    key: PathLike | None = None,
    weights: str | None = None,
    force: bool = False,
) -> IssueResult:
    """Write a copy of a marked model for each customer, with noise of their own, and record it in the ledger.

    Args:
        model: What `mark` or `train --patch` wrote. Any other model that ntlguard trained, such as a locked one, is
            marked first.
        out: The folder for the copies.
        to: One customer's name. The same name always gets the same copy.
        customers: In place of `to`, a CSV file with the column `name`, and perhaps `recipient`.
        seal: Encrypt the copy for this age or SSH public key. That protects it in transit and at rest, and not from
            the customer.
        key: The model's private folder, or the key in it. None: the one beside the model.
        weights: Which of a checkpoint's sets of weights was marked.
        force: Replace other files that have the copies' names.

    Returns:
        Each customer's file, and the ledger.

    Example:
        >>> made = ntlguard.issue("marked.safetensors", to="Acme Ltd", out="copies")
        >>> print(ntlguard.verify(made.copies[0].file, key=made.key).leaked_by)
    """
    if (to is None) == (customers is None):
        raise InputError("issue: it needs to know who gets a copy.", "Give either --to NAME or --customers CSV.")
    if customers is not None and seal is not None:
        raise InputError(
            "--seal: each customer needs a key of their own.", "Put those into a column 'recipient' of --customers."
        )
    listed = (
        read_customers(as_path(customers))
        if customers is not None
        else [Customer.of(str(to), None if seal is None else str(seal), "--to", "--seal")]
    )
    return run_issuing(as_path(model), listed, as_path(out), optional_path(key), weights, force=force)
