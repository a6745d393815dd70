"""Make any model provably yours, with no training."""

from torch import nn

from ntlguard.api._protection import find_protection
from ntlguard.api._shared import description_in
from ntlguard.api.flags import takes
from ntlguard.api.flags.ownership import MarkFlags
from ntlguard.core.files import as_path, optional_path
from ntlguard.core.memory import reporting_memory
from ntlguard.core.results.marking import MarkResult
from ntlguard.formats.locate import locate_model
from ntlguard.marking.plan import MarkRequest
from ntlguard.marking.run import run_marking
from ntlguard.models.runtime import pick_device
from ntlguard.vault.keys.key import remembering_piped_keys


@takes(MarkFlags)
@reporting_memory()
@remembering_piped_keys()
def mark(flags: MarkFlags) -> MarkResult:
    """Add secret noise to a copy of a model, by which `verify` recognises its weights or its scores.

    Returns:
        The files, the kinds of evidence that were added, and the share of answers that changed.

    Example:
        >>> made = ntlguard.mark("model.safetensors", data="photos/", owner="Example Ltd")
        >>> print(made.evidence, made.changed_answers)
    """
    found = locate_model(flags.model)
    request = MarkRequest(
        model=found,
        data=flags.data,
        key=optional_path(flags.key),
        lock_key=optional_path(flags.lock_key),
        owner=flags.owner,
        budget=flags.budget,
        out=optional_path(flags.out),
        described=description_in(flags, "backbone", "size"),
        device=pick_device(flags.device),
        force=flags.force,
        find_protection=find_protection,
        must_run=isinstance(flags.model, nn.Module) or found != as_path(flags.model),
    )
    return run_marking(request)
