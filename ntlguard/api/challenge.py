"""Write the ownership test's queries as files."""

import os

from ntlguard.api.failures import reporting_memory
from ntlguard.api.suspects import owners_model
from ntlguard.api.verify import LOCKS_ARE_EVALUATED
from ntlguard.augment.framing import framed
from ntlguard.augment.pixels import prepare
from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path, require_free
from ntlguard.core.results import ChallengeResult
from ntlguard.core.workspace import Workspace
from ntlguard.data.classes import relabel, unmatched
from ntlguard.data.lookup import load_data
from ntlguard.keys.key import read_ownership_key
from ntlguard.models.description import Description
from ntlguard.ownership.challenge import BLANK_ANSWERS, MANIFEST, QUERY_FOLDER, write_challenge
from ntlguard.ownership.probing import QUERIES, require_probes
from ntlguard.ownership.statistics import PROBES


@reporting_memory()
def challenge(*, key: PathLike, out: PathLike, data: PathLike | None = None) -> ChallengeResult:
    """Write the queries for a remote suspect into the new folder `out`. `verify` reads its answers back.

    `data` defaults to the training data that the key's folder records.
    """
    key_path, folder = as_path(key), as_path(out)
    secret = read_ownership_key(key_path, LOCKS_ARE_EVALUATED)
    if secret.pattern != "keyed":
        raise InputError(f"--key {key_path}: the grid is public, so it proves nothing. Give a keyed mark's key.")
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir()) or folder.samefile(".")):
        raise InputError(f"--out {folder}: it is in use, and a challenge never replaces anything. Give a new folder.")
    require_free(folder / BLANK_ANSWERS, "--out", force=False)
    workspace = Workspace.of_key(key_path)
    owners = owners_model(workspace, key_path)
    found = load_data(workspace.recorded_source(key_path) if data is None else data, "--data")
    dataset = framed(found, owners.over(Description(size=secret.size)).preprocessing().at(secret.size), most_training=0)
    # A copy that answers with numbers has the owner's order of classes.
    known = owners.classes and not unmatched(dataset.classes, owners.classes)
    classes = owners.classes if owners.classes and known else dataset.classes
    held_out = relabel(dataset.test, dataset.classes, classes, f"--data {dataset.name}")
    require_probes(held_out, f"--data {dataset.name}")
    write_challenge(folder, secret, key_path, prepare(held_out.round_robin(PROBES), secret.size), dataset.name, classes)
    return ChallengeResult(
        out=folder,
        folder=folder / QUERY_FOLDER,
        answers=folder / BLANK_ANSWERS,
        manifest=folder / MANIFEST,
        queries=QUERIES,
        size=secret.size,
    )
