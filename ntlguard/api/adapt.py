"""Extend a model from labelled source domains to a target domain."""

from typing import cast

from ntlguard.api._command import takes
from ntlguard.api._shared import description_in
from ntlguard.api._training import training_options
from ntlguard.api.flags.training import AdaptFlags
from ntlguard.core.errors import InputError, require_range
from ntlguard.core.files import one_or_more
from ntlguard.core.limits import MAX_SOUP, MAX_SOURCES
from ntlguard.core.results.training import AdaptResult
from ntlguard.research.adaptation import Adaptation
from ntlguard.training.pipeline.dry_run import plans_too
from ntlguard.training.pipeline.request import Adapting, Request
from ntlguard.training.pipeline.run import run_training


@plans_too
@takes(AdaptFlags)
def adapt(flags: AdaptFlags) -> AdaptResult:
    """Extend a model from labelled domains to a target domain. The result has no protection.

    Returns:
        The files, and the accuracy on the target before and after, where it has held-out labels.

    Example:
        >>> run = ntlguard.adapt("mnist", target="usps")
        >>> print(run.accuracy.before, run.accuracy.target)
    """
    sources = one_or_more(flags.source)
    if not 1 <= len(sources) <= MAX_SOURCES:
        raise InputError(f"--source: given {len(sources)} times.", f"Give from 1 to {MAX_SOURCES} labelled domains.")
    require_range("--soup", flags.soup, 1, MAX_SOUP, "the number of models to average")
    if flags.shared_support is not None and not 0 < flags.shared_support <= 1:
        raise InputError(
            f"--shared-support: {flags.shared_support:g} is out of range.", "Give a share over 0, such as 0.7."
        )
    chosen = {"soup": flags.soup, "shared_support": flags.shared_support}
    adapting = Adapting(more_sources=sources[1:], target_labels=flags.target_labels, direction=flags.direction)
    described = description_in(flags)
    options = training_options(
        flags, described, choices={"adaptation": {name: value for name, value in chosen.items() if value is not None}}
    )
    request = Request(protection=Adaptation, source=sources[0], target=flags.target, adapting=adapting)
    return cast(AdaptResult, run_training(request, options))
