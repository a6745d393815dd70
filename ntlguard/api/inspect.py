"""Say what a file is and, for a model with its private folder, draw the paper's diagnostics."""

from contextlib import suppress

from ntlguard.core.errors import InputError, NtlguardError
from ntlguard.core.files import PathLike, as_path, read_start, require_free, write_atomic
from ntlguard.core.memory import reporting_memory
from ntlguard.diagnostics.facts import describe_key_or_claim, key_facts, model_facts, record_of, run_facts
from ntlguard.diagnostics.pictures import PICTURES
from ntlguard.diagnostics.plan import plan_diagnosis
from ntlguard.keys.key import read_key
from ntlguard.models.code import OWN_CODE, Backbone
from ntlguard.models.description import describe
from ntlguard.models.io.file import format_version_of, own_spec
from ntlguard.models.io.load import load_model
from ntlguard.models.io.locate import locate_model
from ntlguard.models.io.stored import open_stored, path_of
from ntlguard.models.io.weights import is_pickle, is_safetensors
from ntlguard.protections import PROTECTIONS
from ntlguard.results.inspection import InspectResult
from ntlguard.runtime import pick_device, seeded
from ntlguard.vault.folder import Vault


@reporting_memory()
def inspect(
    file: PathLike,
    *,
    pictures: bool = True,
    data: PathLike | None = None,
    target: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
    device: str = "auto",
    backbone: Backbone | None = None,
) -> InspectResult:
    """Say what a model, a key or a claim is, and draw a run's diagnostics. A key's secret is never shown.

    Args:
        file: A model, a key or a claim. A model may also be a folder or a Hub id.
        pictures: Draw the diagnostics, if the model lies beside its private folder.
        data: The source domain for them. None: the one that the private folder records.
        target: The blocked domain for them. None: the run's own.
        out: The folder for the pictures. None: `diagnostics/` in the private folder.
        force: Replace the pictures in `out`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        backbone: The architecture of weights that have no metadata, or the code that builds it.

    Returns:
        The facts that apply to the file, and the pictures' paths.

    Example:
        >>> print(ntlguard.inspect("model.safetensors", pictures=False).model.classes)
    """
    place, flags = pick_device(device), describe(backbone=backbone)
    path = path_of(locate_model(file))
    asked = next(
        (flag for flag, it in (("--data", data), ("--target", target), ("--out", out)) if it is not None), None
    )
    if asked and not pictures:
        raise InputError(f"{asked} and --no-pictures conflict: it serves only the pictures.", "Drop one of them.")
    start = b"" if path.is_dir() else read_start(path, 64, "model, key or claim")
    if not (path.is_dir() or is_safetensors(start) or is_pickle(start) or path.suffix == ".safetensors"):
        if asked:
            raise InputError(f"{asked}: {path} is no model, so there are no pictures.", "Drop the flag.")
        return describe_key_or_claim(path)

    stored, vault = open_stored(path), Vault(path)
    spec, model = own_spec(stored), None
    if spec is None or spec.architecture != OWN_CODE or flags.code:
        model = load_model(stored, flags)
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
    if not pictures:
        return result

    folder = vault.diagnostics if out is None else as_path(out)
    try:
        for name in PICTURES:
            require_free(folder / f"{name}.png", "--out", force=force or out is None)
        diagnosis = plan_diagnosis(vault, record, model or load_model(stored, flags), data, target, place)
    except NtlguardError as error:
        if asked:
            raise
        return result.model_copy(update={"notes": [f"There are no pictures. {error}"]})
    written = {}
    with seeded(0, place):
        for name, content in diagnosis.pictures():
            written[name] = folder / f"{name}.png"
            write_atomic(written[name], content, private=out is None)
    found = {"pictures": written, "cross_prediction": diagnosis.cross_prediction, "notes": diagnosis.notes}
    return result.model_copy(update=found)
