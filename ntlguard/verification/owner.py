"""What the owner brings to a verification, and so which kinds of evidence can be tested at all."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike
from ntlguard.evidence import EVIDENCE, needing, salted, trained_in
from ntlguard.evidence.images import TestImages
from ntlguard.evidence.reference import Reference, read_reference
from ntlguard.models.description import ModelOverrides
from ntlguard.models.fitting import fit_to
from ntlguard.runners.base import ONNX
from ntlguard.suspects.base import Access, Suspect
from ntlguard.vault.folder import StoredClaim, Vault, claims_of, nearest_record, recorded_source
from ntlguard.vault.keys.claim import Claim, open_claim
from ntlguard.vault.keys.key import Key, is_piped, read_key, read_ownership_key
from ntlguard.vault.record import RunRecord

GRID_IS_PUBLIC = "The grid is public, so a reaction to it proves nothing about who owns a model."
LOCKS_ARE_EVALUATED = (
    "Licensees hold it too, so it proves no ownership. To see whether it opens a model, "
    "run 'ntlguard evaluate --key' with it."
)
_NO_FOLDER = "It needs the reference in the private folder. Give the key.json that lies in there."


@dataclass(frozen=True, kw_only=True)
class Owner:
    key: Key
    key_path: Path
    vaults: list[Vault]
    """The private folders that were searched."""
    record: RunRecord | None
    claim: Claim | None
    """The public one, if it was given."""
    claims: list[Claim]
    kept: list[StoredClaim]
    """Every claim in those folders that the key opens, whether it is tested or not."""
    references: list[Reference]
    lost: list[str]
    """Why a release that should be tested is not."""
    skipped: dict[str, str]
    """The kinds of evidence that are not tested, whatever the suspect, and why."""

    @property
    def reads_scores(self) -> bool:
        """A claim of version 1 commits to a patch test that reads labels alone."""
        return any(claim.test_version > 1 for claim in self.claims)

    @property
    def issuing(self) -> list[Vault]:
        """The vaults of the releases that are tested, whose ledgers list their customers."""
        return [vault for vault in self.vaults if any(vault.reference(own.salt).exists() for own in self.references)]

    @property
    def model(self) -> ModelOverrides:
        """The model that was marked."""
        recorded = self.record.model if self.record else None
        spec = next((reference.about.spec for reference in self.references if reference.about.spec), recorded)
        if spec is None:
            return ModelOverrides()
        described = ModelOverrides.of(spec)
        return replace(described, backbone=None) if spec.architecture == ONNX else described

    def tests(self, access: Access) -> bool:
        """Whether any kind that needs some of this access is to be tested."""
        return any(kind not in self.skipped for kind in needing(access))

    def images(self, data: PathLike | None) -> TestImages:
        kept = next((reference for reference in self.references if reference.images), None)
        return TestImages(data, lambda: recorded_source(self.record), kept, self.key.size)

    def has_the_layers_of(self, module: nn.Module) -> bool:
        """Whether it is the bare network that was marked, or one like it, which expects normalised images."""
        fits = (fit_to(module, reference.tensors) for reference in self.references)
        return any(fit.tensors and not fit.misfits(module) for fit in fits)

    def wrote(self, suspect: Suspect) -> bool:
        """Whether it is the owner's own file, unchanged."""
        digests = [claim.tensor_digest for claim in self.claims if claim.salt]
        digests += [self.record.tensor_digest] if self.record and self.record.tensor_digest else []
        described = self.model
        return (
            bool(described.size)
            and suspect.preprocessing == described.preprocessing()
            and any(map(suspect.has_digest, digests))
        )


def open_owner(
    path: Path,
    beside: Vault | None,
    claim: Path | None,
    chosen: Sequence[str],
    only: Sequence[Claim] | None = None,
    more: Sequence[Vault] = (),
) -> Owner:
    """`beside` is the suspect's own vault, if it is a file. `chosen` is `--evidence`. `only` limits the claims."""
    key = read_ownership_key(path, LOCKS_ARE_EVALUATED)
    public = None if claim is None else open_claim(claim, key)
    near = Vault.find(beside.model if beside else None, key=path, claim=claim)
    vaults = near + [vault for vault in more if all(not vault.private.samefile(own.private) for own in near)]
    kept = claims_of(key, vaults)
    claims = list(only) if only is not None else [public] if public else [stored.claim for stored in kept]
    claimed = {kind for tested in claims for kind in tested.tests} if claims else set(trained_in())
    skipped = {kind: _not_added(kind) if claims else _NO_FOLDER for kind in EVIDENCE if kind not in claimed}
    is_needed = bool(set(chosen or EVIDENCE) & claimed & set(salted())) and key.pattern != "grid"
    references, lost = _references(claims, kept, vaults, claim)
    if not references:
        skipped |= dict.fromkeys(claimed & set(salted()), _NO_FOLDER)
    if lost and is_needed and not references and (kept or set(chosen or EVIDENCE) <= skipped.keys()):
        raise lost[0]
    if key.pattern == "grid":
        skipped = dict.fromkeys(EVIDENCE, GRID_IS_PUBLIC)
    elif set(chosen or EVIDENCE) <= skipped.keys():
        kind = next(iter(chosen or EVIDENCE))
        raise InputError(f"--key {path}: the evidence '{kind}' cannot be tested with this key.", skipped[kind])
    skipped = {kind: "--evidence leaves it out." for kind in EVIDENCE if chosen and kind not in chosen} | skipped
    return Owner(
        key=key,
        key_path=path,
        vaults=vaults,
        record=nearest_record(path, beside) or (kept[0].vault.record() if kept else None),
        claim=public,
        claims=claims,
        kept=kept,
        references=references,
        lost=[str(error) for error in lost if is_needed],
        skipped=skipped,
    )


def _not_added(kind: str) -> str:
    return f"The model was not marked with it. '{EVIDENCE[kind].wording.added_by}' adds it."


def _references(
    claims: Sequence[Claim], kept: Sequence[StoredClaim], vaults: Sequence[Vault], file: Path | None
) -> tuple[list[Reference], list[InputError]]:
    """Those that can be read, and what is wrong with the others."""
    found, lost = [], []
    for salt in dict.fromkeys(claim.salt for claim in claims if claim.salt):
        own = [stored.vault for stored in kept if stored.claim.salt == salt]
        places = [vault.reference(salt) for vault in (*own, *vaults)]
        try:
            if not (place := next(filter(Path.exists, places), places[0] if own else None)):
                raise InputError(
                    f"{file or 'The claim'}: no private folder near the key has its reference.", _NO_FOLDER
                )
            found.append(read_reference(place, salt))
        except InputError as error:
            lost.append(error)
    return found, lost


def keys_to_try(given: Path | None, beside: Vault | None) -> tuple[list[Path], list[Vault]]:
    """One key's file, or for a folder above several vaults each key that can prove ownership, and those vaults."""
    if given is None:
        if beside is None:
            raise InputError("key: not given.", "Give the key of the model that you marked.")
        if not os.path.lexists(path := _owning(beside.key)):
            raise InputError(
                f"--key: not given, and there is no {beside.key} beside the model.",
                "Give the key of the model that you marked, as in --key model.private/key.json.",
            )
        return [path], []
    if is_piped(given) or not given.is_dir():
        return [_owning(given)], []
    own, vaults = Vault.of_private(given), Vault.under(given)
    if all(vault.private.resolve() in (own.private.resolve(), own.inner.private.resolve()) for vault in vaults):
        if not vaults and not os.path.lexists(own.key):
            raise InputError(f"--key {given}: there is no key or private folder in it.", "Check the path.")
        return [_owning(own.key)], []
    found: dict[Key, Path] = {}
    for vault in (vault for vault in (*vaults, own) if os.path.lexists(vault.key)):
        if ((key := read_key(vault.key)).purpose, key.pattern) == ("ownership", "keyed"):
            found.setdefault(key, vault.key)
    if not found:
        raise InputError(f"--key {given}: no private folder in it has an ownership key.", "Check the path.")
    return list(found.values()), vaults


def _owning(path: Path) -> Path:
    """A locked model's own key proves nothing. If copies were issued, its folder holds a second one that does."""
    vault = Vault.of_key(path)
    if path != vault.key or not vault.inner.key.is_file():
        return path
    own = read_key(path) if os.path.lexists(path) else None
    return path if own and (own.purpose, own.pattern) == ("ownership", "keyed") else vault.inner.key
