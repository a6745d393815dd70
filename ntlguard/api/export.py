"""Write a model in a format that runs without ntlguard."""

import os

from ntlguard.api._command import takes
from ntlguard.api._shared import description_in
from ntlguard.api.flags.use import ExportFlags
from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import as_path, require_free, sweep, write_atomic, write_together
from ntlguard.core.gitignore import keep_out_of_git
from ntlguard.core.progress import note
from ntlguard.core.results.commands import ExportResult
from ntlguard.delivery.unmarked import require_no_unmarked
from ntlguard.formats.locate import locate_model
from ntlguard.formats.stored import open_stored
from ntlguard.models.export import FORMATS
from ntlguard.models.export.check import check_export
from ntlguard.models.export.stamp import STAMP, stamp_file, stamp_targets
from ntlguard.models.keyed import require_right_key, require_same_size
from ntlguard.models.load import load_model
from ntlguard.vault.folder import Vault, keys_of, require_not_kept
from ntlguard.vault.keys.key import read_authorization_key
from ntlguard.vault.keys.leaks import require_no_key
from ntlguard.vault.keys.patterns import stamp_patch


@takes(ExportFlags)
def export(flags: ExportFlags) -> ExportResult:
    """Write a model in a format that runs without ntlguard, once it has given the same answers that way.

    Returns:
        The files, and how closely the export's logits match the model's.

    Example:
        >>> ntlguard.export("model.safetensors", format="onnx", out="model.onnx")
    """
    require_choice("--format", flags.format, [*FORMATS, STAMP])
    if flags.key is not None and flags.format != STAMP:
        raise InputError(
            "--key: a model's export never holds its key.", "Drop it. --format stamp writes the stamp on its own."
        )
    described = description_in(flags, "size")
    stored, place = open_stored(locate_model(flags.model), flags.weights), as_path(flags.out)
    classifier, sources = load_model(stored, described), list(filter(os.path.exists, stored.targets(stored.path)))
    targets = stamp_targets(place) if flags.format == STAMP else FORMATS[flags.format].targets(place)
    require_not_kept(targets)
    for target in targets:
        if os.path.exists(target) and any(map(target.samefile, sources)):
            raise InputError(f"--out {place}: {target} is the model itself.", "Choose another place.")
        require_free(target, "--out", force=flags.force)

    if flags.format == STAMP:
        key_file = Vault(stored.path).key if flags.key is None else as_path(flags.key)
        if flags.key is None and not key_file.exists():
            raise InputError(f"--key: not given, and there is no {key_file}.", "Give the model's authorization key.")
        require_same_size(secret := read_authorization_key(key_file), key_file, classifier.spec, stored.path)
        require_right_key(secret, key_file, classifier, stored.path)
        content, check = stamp_file(classifier, stamp_patch(secret), place)
        keep_out_of_git(place)
        write_atomic(place, content, private=True)
        return ExportResult(out=place, format=flags.format, files=targets, check=check)
    vaults = Vault.find(stored.path, place)
    require_no_unmarked(stored, classifier, vaults)
    files = FORMATS[flags.format].files(classifier)
    shipped = dict(zip(targets, files.values(), strict=True))
    require_no_key(shipped, keys_of(vaults))
    note("Checking the export in a process without ntlguard.")
    check = check_export(classifier, flags.format, files)
    if place.is_dir():
        sweep(place)
    write_together(shipped, {}, stage=place.absolute().parent if os.access(place.absolute().parent, os.W_OK) else None)
    return ExportResult(out=place, format=flags.format, files=targets, check=check)
