"""Say what a file is and, for a model with its private folder, draw the paper's diagnostics."""

from contextlib import suppress

from ntlguard.api._command import takes
from ntlguard.api.flags.use import InspectFlags
from ntlguard.core.errors import InputError, NtlguardError
from ntlguard.core.files import as_path, read_start, require_free, write_atomic
from ntlguard.core.results.inspection import InspectResult
from ntlguard.formats.base import path_of
from ntlguard.formats.locate import locate_model
from ntlguard.formats.pytorch import is_pickle
from ntlguard.formats.safetensors_codec import is_safetensors
from ntlguard.formats.stored import open_stored
from ntlguard.models.code import OWN_CODE
from ntlguard.models.description import describe
from ntlguard.models.file import format_version_of, own_spec
from ntlguard.models.load import load_model
from ntlguard.models.runtime import pick_device, seeded
from ntlguard.research.diagnostics.facts import describe_key_or_claim, key_facts, model_facts, record_of, run_facts
from ntlguard.research.diagnostics.pictures import PICTURES
from ntlguard.research.diagnostics.plan import plan_diagnosis
from ntlguard.training.protections import PROTECTIONS
from ntlguard.vault.folder import Vault
from ntlguard.vault.keys.key import read_key


@takes(InspectFlags)
def inspect(flags: InspectFlags) -> InspectResult:
    """Say what a model, a key or a claim is, and draw a run's diagnostics. A key's secret is never shown.

    Returns:
        The facts that apply to the file, and the pictures' paths.

    Example:
        >>> print(ntlguard.inspect("model.safetensors", pictures=False).model.classes)
    """
    place, described = pick_device(flags.device), describe(backbone=flags.backbone)
    path = path_of(locate_model(flags.file))
    for_pictures = {"--data": flags.data, "--target": flags.target, "--out": flags.out}
    asked = next((flag for flag, given in for_pictures.items() if given is not None), None)
    if asked and not flags.pictures:
        raise InputError(f"{asked} and --no-pictures conflict: it serves only the pictures.", "Drop one of them.")
    start = b"" if path.is_dir() else read_start(path, 64, "model, key or claim")
    if not (path.is_dir() or is_safetensors(start) or is_pickle(start) or path.suffix == ".safetensors"):
        if asked:
            raise InputError(f"{asked}: {path} is no model, so there are no pictures.", "Drop the flag.")
        return describe_key_or_claim(path)

    stored, vault = open_stored(path), Vault(path)
    spec, model = own_spec(stored), None
    if spec is None or spec.architecture != OWN_CODE or described.code:
        model = load_model(stored, described)
        spec = model.spec
    facts = model_facts(spec, model or stored.tensors)
    result = InspectResult(file=path, kind="model", format_version=format_version_of(stored), model=facts)
    record = record_of(vault, spec, facts.tensor_digest)
    if isinstance(record, str):
        if asked:
            raise InputError(
                f"{asked}: {record}", "Drop the flag, or give the model that lies beside its private folder."
            )
        return result.model_copy(update={"notes": [record]})
    result = result.model_copy(update={"run": run_facts(vault, record)})
    if PROTECTIONS[record.task].purpose:
        with suppress(InputError):  # The pictures need the key too, and say what is wrong with it.
            result = result.model_copy(update={"key": key_facts(read_key(vault.key))})
    if not flags.pictures:
        return result

    folder = vault.diagnostics if flags.out is None else as_path(flags.out)
    try:
        for name in PICTURES:
            require_free(folder / f"{name}.png", "--out", force=flags.force or flags.out is None)
        diagnosis = plan_diagnosis(
            vault, record, model or load_model(stored, described), flags.data, flags.target, place
        )
    except NtlguardError as error:
        if asked:
            raise
        return result.model_copy(update={"notes": [f"There are no pictures. {error}"]})
    written = {}
    with seeded(0, place):
        for name, content in diagnosis.pictures():
            written[name] = folder / f"{name}.png"
            write_atomic(written[name], content, private=flags.out is None)
    found = {"pictures": written, "cross_prediction": diagnosis.cross_prediction, "notes": diagnosis.notes}
    return result.model_copy(update=found)
