"""Write a model in a format that runs without ntlguard."""

import os

import torch

from ntlguard.core.errors import InputError, require_choice
from ntlguard.core.files import PathLike, as_path, require_free, sweep, write_atomic, write_together
from ntlguard.core.gitignore import keep_out_of_git
from ntlguard.core.memory import reporting_memory
from ntlguard.core.progress import note
from ntlguard.keys.key import read_authorization_key, remembering_piped_keys
from ntlguard.keys.leaks import require_no_key
from ntlguard.keys.patterns import stamp_patch
from ntlguard.models.classifier import Classifier
from ntlguard.models.code import Backbone
from ntlguard.models.description import Channels, Classes, Size, describe
from ntlguard.models.export import FORMATS
from ntlguard.models.export.check import check_export
from ntlguard.models.export.stamp import STAMP, stamp_file, stamp_targets
from ntlguard.models.io.copies import require_no_copies, unchanged
from ntlguard.models.io.fitting import fit_to
from ntlguard.models.io.keyed import require_right_key, require_same_size
from ntlguard.models.io.load import load_model
from ntlguard.models.io.locate import ModelLike, locate_model
from ntlguard.models.io.stored import StoredModel, open_stored
from ntlguard.models.tensors import tensor_digest, tensors_of
from ntlguard.ownership.reference import reference_of
from ntlguard.results.commands import ExportResult
from ntlguard.vault.folder import Vault, keys_of, require_not_kept


@reporting_memory()
@remembering_piped_keys()
def export(
    model: ModelLike,
    *,
    format: str,
    out: PathLike,
    force: bool = False,
    backbone: Backbone | None = None,
    weights: str | None = None,
    size: Size | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
    key: PathLike | None = None,
) -> ExportResult:
    """Write a model in a format that runs without ntlguard, once it has given the same answers that way.

    Args:
        model: A file, a timm or transformers folder, a Hub id, or a `torch.nn.Module`.
        format: `onnx`, or `timm` or `transformers` for a network of that library. Or `stamp`, for a locked model's
            stamp alone, which is as secret as its key.
        out: An .onnx file, or a folder for `timm` and `transformers`. A stamp may also be an .npy file.
        force: Replace an earlier export.
        backbone: The architecture of weights that have no metadata, or the code that builds it.
        weights: Which of a checkpoint's sets of weights to take, such as `state_dict_ema`.
        size: The side of that model's input in pixels, or its height and width.
        mean: That model's mean: one value or three, for pixels from 0 to 1.
        std: Its standard deviation, likewise.
        crop: The share of the side that its centre crop keeps, such as 0.875.
        interpolation: How it resizes: `bilinear`, `bicubic` or `nearest`.
        classes: Its class names in order, or a file of them.
        key: For `stamp`, the authorization key. None: the one in the private folder beside the model.

    Returns:
        The files, and how closely the export's logits match the model's.

    Example:
        >>> ntlguard.export("model.safetensors", format="onnx", out="model.onnx")
    """
    require_choice("--format", format, [*FORMATS, STAMP])
    if key is not None and format != STAMP:
        raise InputError(
            "--key: a model's export never holds its key.", "Drop it. --format stamp writes the stamp on its own."
        )
    flags = describe(
        backbone=backbone,
        weights=weights,
        size=size,
        mean=mean,
        std=std,
        crop=crop,
        interpolation=interpolation,
        classes=classes,
    )
    stored, place = open_stored(locate_model(model), weights), as_path(out)
    classifier, sources = load_model(stored, flags), list(filter(os.path.exists, stored.targets(stored.path)))
    targets = stamp_targets(place) if format == STAMP else FORMATS[format].targets(place)
    require_not_kept(targets)
    for target in targets:
        if os.path.exists(target) and any(map(target.samefile, sources)):
            raise InputError(f"--out {place}: {target} is the model itself.", "Choose another place.")
        require_free(target, "--out", force=force)

    if format == STAMP:
        key_file = Vault(stored.path).key if key is None else as_path(key)
        if key is None and not key_file.exists():
            raise InputError(f"--key: not given, and there is no {key_file}.", "Give the model's authorization key.")
        require_same_size(secret := read_authorization_key(key_file), key_file, classifier.spec, stored.path)
        require_right_key(secret, key_file, classifier, stored.path)
        content, check = stamp_file(classifier, stamp_patch(secret), place)
        keep_out_of_git(place)
        write_atomic(place, content, private=True)
        return ExportResult(out=place, format=format, files=targets, check=check)
    vaults = Vault.find(stored.path, place)
    _require_no_unmarked(stored, classifier, vaults)
    files = FORMATS[format].files(classifier)
    shipped = dict(zip(targets, files.values(), strict=True))
    require_no_key(shipped, keys_of(vaults))
    note("Checking the export in a process without ntlguard.")
    check = check_export(classifier, format, files)
    if place.is_dir():
        sweep(place)
    write_together(shipped, {}, stage=place.absolute().parent if os.access(place.absolute().parent, os.W_OK) else None)
    return ExportResult(out=place, format=format, files=targets, check=check)


def _require_no_unmarked(stored: StoredModel, classifier: Classifier, vaults: list[Vault]) -> None:
    """In a marked model's network, no tensor may still be as it was in a layer that the release marks."""
    digest = tensor_digest(stored.tensors)
    for kept in (kept for vault in vaults for kept in vault.claims() if kept.claim.tensor_digest == digest):
        if kept.claim.salt and kept.vault.reference(kept.claim.salt).exists():
            reference, names = reference_of(kept), fit_to(classifier.network, stored.tensors).names
            before, own = reference.tensors, tensors_of(classifier.network)
            marked = {name for name in before if not torch.equal(before[name], stored.tensors[name])}
            rest = unchanged(own, [name for name in own if names.get(name) in marked])
            if marked <= {names.get(name) for name in own}:  # Otherwise its library has renamed or fused them.
                require_no_copies(stored.path, before, reference.about.marked, rest)
