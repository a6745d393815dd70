"""From a key and its data to a challenge."""

import os
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, require_free
from ntlguard.core.framing import Framing
from ntlguard.core.results.verification import ChallengeResult
from ntlguard.data.classes import relabel, unmatched
from ntlguard.data.framing import framed
from ntlguard.evidence import trained_in
from ntlguard.evidence.images import KEPT, probes_of, with_enough_probes
from ntlguard.evidence.patches.queries import PROBES, QUERIES
from ntlguard.models.description import ModelOverrides
from ntlguard.verification.challenge.files import BLANK_ANSWERS, MANIFEST, QUERY_FOLDER, write_challenge
from ntlguard.verification.owner import keys_to_try, open_owner


def make_challenge(key: Path, folder: Path, data: PathLike | None, *, bgr: bool) -> ChallengeResult:
    if len(keys := keys_to_try(key, None)[0]) > 1:
        raise InputError(
            f"--key {key}: it holds {len(keys)} keys, and a challenge is for one.", "Give one private folder."
        )
    owner = open_owner(keys[0], None, None, trained_in())
    secret, key = owner.key, owner.key_path
    if secret.pattern != "keyed":
        raise InputError(f"--key {key}: the grid is public, so it proves nothing.", "Give a keyed mark's key.")
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir()) or folder.samefile(".")):
        raise InputError(
            f"--out {folder}: it is in use, and a challenge never replaces anything.", "Give a new folder."
        )
    require_free(folder / BLANK_ANSWERS, "--out", force=False)
    owners, found = owner.model, owner.images(data).for_probes.found
    framing = owners.over(ModelOverrides(size=secret.size)).preprocessing().at(secret.size)
    dataset = framed(found, Framing(size=secret.size) if found.name == KEPT else framing, most_training=PROBES)
    # A copy that answers with numbers has the owner's order of classes.
    known = owners.classes and not unmatched(dataset.classes, owners.classes)
    classes = owners.classes if owners.classes and known else dataset.classes
    held_out = relabel(with_enough_probes(dataset), dataset.classes, classes, f"--data {dataset.name}")
    probes = probes_of(held_out, secret.size, f"--data {dataset.name}")
    write_challenge(folder, secret, key, probes, dataset.name, classes, bgr=bgr)
    return ChallengeResult(
        out=folder,
        folder=folder / QUERY_FOLDER,
        answers=folder / BLANK_ANSWERS,
        manifest=folder / MANIFEST,
        queries=QUERIES,
        size=secret.size,
    )
