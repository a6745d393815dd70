"""What the owner brings to a verification, and so which kinds of evidence can be tested at all."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike
from ntlguard.keys.claim import Claim, open_claim
from ntlguard.keys.key import Key, read_key, read_ownership_key
from ntlguard.models.description import Description
from ntlguard.models.io.fitting import fit_to
from ntlguard.models.runners import ONNX
from ntlguard.ownership.evidence import TESTS
from ntlguard.ownership.holdings import Holding, holdings_of, homes_near, references_of
from ntlguard.ownership.images import TestImages
from ntlguard.ownership.reference import Reference
from ntlguard.ownership.suspects.base import Suspect
from ntlguard.workspace.folder import Workspace
from ntlguard.workspace.record import RunRecord

GRID_IS_PUBLIC = "The grid is public, so a reaction to it proves nothing about who owns a model."
LOCKS_ARE_EVALUATED = (
    "Licensees hold it too, so it proves no ownership. To see whether it opens a model, "
    "run 'ntlguard evaluate --key' with it."
)
_NO_FOLDER = "It needs the reference in the private folder. Give the key.json that lies in there."
_NOT_ADDED = {
    "weights": "The model was not marked with it. 'ntlguard mark' adds it.",
    "scores": "The model was not marked with it. 'ntlguard mark --data' adds it.",
    "patches": "The model was not marked with them. 'ntlguard train --patch' adds them.",
}


@dataclass(frozen=True, kw_only=True)
class Owner:
    key: Key
    key_path: Path
    home: Workspace
    """Where the run's record is looked for, if none lies beside the key."""
    homes: list[Workspace]
    """The private folders that were searched."""
    record: RunRecord | None
    claim: Claim | None
    """The public one, if it was given."""
    claims: list[Claim]
    references: list[Reference]
    skipped: dict[str, str]
    """The kinds of evidence that are not tested, whatever the suspect, and why."""

    @property
    def reads_scores(self) -> bool:
        """A claim of version 1 commits to a patch test that reads labels alone."""
        return any(claim.test_version > 1 for claim in self.claims)

    @property
    def model(self) -> Description:
        """The model that was marked."""
        recorded = self.record.model if self.record else None
        spec = next((it.about.spec for it in self.references if it.about.spec), recorded)
        if spec is None:
            return Description()
        described = Description.of(spec)
        return replace(described, backbone=None) if spec.architecture == ONNX else described

    def images(self, data: PathLike | None) -> TestImages:
        kept = next((it for it in self.references if it.images), None)
        return TestImages(data, lambda: self.home.recorded_source(self.key_path), kept, self.key.size)

    def has_the_layers_of(self, module: nn.Module) -> bool:
        """Whether it is the bare network that was marked, or one like it, which expects normalised images."""
        fits = (fit_to(module, reference.tensors) for reference in self.references)
        return any(fit.tensors and not fit.misfits(module) for fit in fits)

    def wrote(self, suspect: Suspect) -> bool:
        """Whether it is the owner's own file, unchanged."""
        digests = [claim.tensor_digest for claim in self.claims if claim.salt]
        digests += [self.record.tensor_digest] if self.record and self.record.tensor_digest else []
        described = self.model
        return suspect.digest in digests and bool(described.size) and suspect.preprocessing == described.preprocessing()


def open_owner(
    path: Path | None,
    beside: Workspace | None,
    claim: Path | None,
    chosen: Sequence[str],
    only: Sequence[Claim] | None = None,
) -> Owner:
    """`beside` is the suspect's own workspace, if it is a file. `chosen` is `--evidence`. `only` is a bundle's."""
    path = key_path(path, beside)
    key = read_ownership_key(path, LOCKS_ARE_EVALUATED)
    public = None if claim is None else open_claim(claim, key)
    homes = homes_near(path, beside, Workspace.of_claim(claim) if claim else None)
    holdings = holdings_of(key, homes)
    claims = list(only) if only is not None else [public] if public else [it.claim for it in holdings]
    holdings = [holding for it in claims if (holding := _holding(it, holdings, homes))]
    claimed = {kind for it in claims for kind in it.tests} if claims else {"patches"}
    skipped = {kind: _NOT_ADDED[kind] if claims else _NO_FOLDER for kind in TESTS if kind not in claimed}
    if not holdings:
        skipped |= dict.fromkeys(claimed - {"patches"}, _NO_FOLDER)
    if key.pattern == "grid":
        skipped = dict.fromkeys(TESTS, GRID_IS_PUBLIC)
    elif set(chosen or TESTS) <= skipped.keys():
        kind = chosen[0] if chosen else "weights"
        raise InputError(f"--key {path}: the evidence '{kind}' cannot be tested with this key.", skipped[kind])
    skipped = {kind: "--evidence leaves it out." for kind in TESTS if chosen and kind not in chosen} | skipped
    home = beside or Workspace.of_key(path)
    return Owner(
        key=key,
        key_path=path,
        home=home,
        homes=homes,
        record=home.record(path),
        claim=public,
        claims=claims,
        references=_references(holdings, needed=not {"weights", "scores"} <= skipped.keys()),
        skipped=skipped,
    )


def _holding(claim: Claim, holdings: list[Holding], homes: list[Workspace]) -> Holding | None:
    kept = (Holding(claim, home) for home in homes if claim.salt and home.reference(claim.salt).exists())
    return next((it for it in holdings if it.claim == claim), None) or next(kept, None)


def _references(holdings: list[Holding], *, needed: bool) -> list[Reference]:
    try:
        return references_of(holdings)
    except InputError:
        if needed:
            raise
        return []


def key_path(given: Path | None, beside: Workspace | None) -> Path:
    if given:
        return _owning(Workspace.of_private(given).key if given.is_dir() else given)
    if beside is None:
        raise InputError("key: not given.", "Give the key of the model that you marked.")
    if not os.path.lexists(path := _owning(beside.key)):
        raise InputError(
            f"--key: not given, and there is no {beside.key} beside the model.",
            "Give the key of the model that you marked, as in --key model.private/key.json.",
        )
    return path


def _owning(path: Path) -> Path:
    """A locked model's own key proves nothing. If copies were issued, its folder holds a second one that does."""
    home = Workspace.of_key(path)
    if path != home.key or not home.inner.key.is_file():
        return path
    own = read_key(path) if os.path.lexists(path) else None
    return path if own and (own.purpose, own.pattern) == ("ownership", "keyed") else home.inner.key
