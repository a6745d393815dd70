"""Train a model that works only for those who hold its key."""

from typing import cast

from ntlguard.api._command import takes
from ntlguard.api._shared import description_in, from_flags
from ntlguard.api._training import training_options
from ntlguard.api.flags.training import AuthorizeFlags
from ntlguard.core.files import one_or_more
from ntlguard.core.results.training import AuthorizeResult
from ntlguard.training.pipeline.dry_run import plans_too
from ntlguard.training.pipeline.request import Request
from ntlguard.training.pipeline.run import run_training
from ntlguard.training.protections.lock import Lock


@plans_too
@takes(AuthorizeFlags)
def authorize(flags: AuthorizeFlags) -> AuthorizeResult:
    """Train a model that works on images under its key's stamp, and fails without it.

    Returns:
        The files, accuracies and checks. A lock that did not take is still saved, and has `took` False.

    Example:
        >>> run = ntlguard.authorize("mnist")
        >>> model = ntlguard.load(run.model, key=run.key)
    """
    request = from_flags(Request, flags, protection=Lock, source=flags.domain, against=one_or_more(flags.against))
    return cast(AuthorizeResult, run_training(request, training_options(flags, description_in(flags))))
