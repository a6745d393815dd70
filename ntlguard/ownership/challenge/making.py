"""From a key and its data to a challenge."""

import os
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, require_free
from ntlguard.data.classes import relabel, unmatched
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.keys.key import read_ownership_key
from ntlguard.models.description import Description
from ntlguard.ownership.challenge.files import BLANK_ANSWERS, MANIFEST, QUERY_FOLDER, write_challenge
from ntlguard.ownership.queries import PROBES, QUERIES, require_probes
from ntlguard.ownership.verification import LOCKS_ARE_EVALUATED, owners_model
from ntlguard.results.verification import ChallengeResult
from ntlguard.workspace.folder import Workspace


def make_challenge(key: Path, folder: Path, data: PathLike | None, *, bgr: bool) -> ChallengeResult:
    secret = read_ownership_key(key, LOCKS_ARE_EVALUATED)
    if secret.pattern != "keyed":
        raise InputError(f"--key {key}: the grid is public, so it proves nothing.", "Give a keyed mark's key.")
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir()) or folder.samefile(".")):
        raise InputError(
            f"--out {folder}: it is in use, and a challenge never replaces anything.", "Give a new folder."
        )
    require_free(folder / BLANK_ANSWERS, "--out", force=False)
    workspace = Workspace.of_key(key)
    owners = owners_model(workspace.record(key))
    found = load_data(workspace.recorded_source(key) if data is None else data, "--data")
    dataset = framed(found, owners.over(Description(size=secret.size)).preprocessing().at(secret.size), most_training=0)
    # A copy that answers with numbers has the owner's order of classes.
    known = owners.classes and not unmatched(dataset.classes, owners.classes)
    classes = owners.classes if owners.classes and known else dataset.classes
    held_out = relabel(dataset.test, dataset.classes, classes, f"--data {dataset.name}")
    require_probes(held_out, f"--data {dataset.name}")
    probes = prepare(held_out.round_robin(PROBES), secret.size)
    write_challenge(folder, secret, key, probes, dataset.name, classes, bgr=bgr)
    return ChallengeResult(
        out=folder,
        folder=folder / QUERY_FOLDER,
        answers=folder / BLANK_ANSWERS,
        manifest=folder / MANIFEST,
        queries=QUERIES,
        size=secret.size,
    )
