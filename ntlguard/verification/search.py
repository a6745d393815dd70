"""Try a suspect against every release that `--key` stands for."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ntlguard.core.digests import digest_at
from ntlguard.core.errors import InputError
from ntlguard.core.progress import quiet
from ntlguard.evidence import needing, salted
from ntlguard.formats.search import is_searched
from ntlguard.formats.threads import in_background
from ntlguard.suspects.base import Access
from ntlguard.suspects.function import Function
from ntlguard.suspects.service.request import Service
from ntlguard.vault.folder import Vault, claims_of
from ntlguard.vault.keys.claim import read_claim
from ntlguard.vault.keys.key import read_key
from ntlguard.verification.members import verify_members
from ntlguard.verification.owner import Owner, keys_to_try, open_owner
from ntlguard.verification.run import Verification, VerifyOptions, verify_with

Given = Path | Function | Service


def verify_suspect(given: Given, asked: VerifyOptions) -> Verification:
    asked = replace(asked, beside=Vault(given) if isinstance(given, Path) else None)
    keys, vaults = keys_to_try(asked.key, asked.beside)
    if asked.claim and len(keys) > 1:
        claim = read_claim(asked.claim)
        keys = [key for key in keys if claim.is_opened_by(read_key(key))] or keys[:1]
    asked = replace(asked, vaults=vaults, keys=len(keys))
    digest = in_background(partial(digest_at, given)) if isinstance(given, Path) else None
    if isinstance(given, Path) and is_searched(given):
        found = verify_members(given, asked, partial(_with_keys, keys))
    else:
        found = _with_keys(keys, given, asked)
    if found.result.verdict != "owned" and not asked.claim and (keyless := _keyless(keys, vaults)):
        reason = f"{keyless.key} is missing, so its releases were not tested. As for the rest: {found.result.reason}"
        found = found.with_fields(verdict="inconclusive", reason=reason)
    return found.with_fields(suspect_sha256=digest.result() if digest else None)


def _with_keys(keys: list[Path], given: Given, asked: VerifyOptions) -> Verification:
    if len(keys) > 1:
        return _with_each(keys, given, asked)
    found = verify_with(owner := _owner(keys[0], asked), given, asked)
    if owner.claim and found.result.verdict != "owned" and not found.result.rival:
        _require_no_other_release(owner, given, asked.after(found.result.asked))
    return found


def _owner(key: Path, asked: VerifyOptions) -> Owner:
    return open_owner(key, asked.beside, asked.claim, asked.evidence, more=asked.vaults)


def _with_each(keys: list[Path], given: Given, asked: VerifyOptions) -> Verification:
    """Stop at the first proof. Without one, a doubt under any key is a doubt."""
    if asked.recorder and isinstance(given, Service):
        raise InputError(
            f"--bundle: it records one key's test, and {asked.key} holds {len(keys)} keys.",
            "Find the release without --bundle, and then give its private folder as --key.",
        )
    found, errors, left = dict[Path, Verification](), list[InputError](), replace(asked, recorder=None)
    for key in _likeliest_first(keys, given, left):
        try:
            if asked.evidence and not _claims_any(key, asked):
                continue
            found[key] = verify_with(_owner(key, left), given, left)
        except InputError as error:
            errors.append(error)
            continue
        left = left.after(found[key].result.asked)
        if found[key].result.verdict == "owned":
            break
    if not found:
        raise errors[0] if errors else InputError(f"--evidence: no release in {asked.key} has it.", "Drop the flag.")

    key = max(found, key=lambda key: found[key].rank)
    best = verify_with(_owner(key, asked), given, asked) if asked.recorder else found[key]
    requests = [each.result.requests for each in found.values() if each.result.requests is not None]
    best = best.with_fields(
        asked=sum(each.result.asked for each in found.values()), requests=sum(requests) if requests else None
    )
    if best.result.verdict == "owned":
        return best
    reason = f"No release in {asked.key} is proved, under any of {len(keys)} keys. {best.result.reason}"
    if errors:
        return best.with_fields(verdict="inconclusive", reason=f"{reason} One could not be tested: {errors[0]}")
    return best.with_fields(reason=reason)


def _likeliest_first(keys: list[Path], given: Given, asked: VerifyOptions) -> list[Path]:
    """By the weights, which cost no query. A release that was made from another has the marks of both."""
    kinds = _chosen(needing(Access.TENSORS), asked)
    if not isinstance(given, Path) or not kinds:
        return keys
    shown, quick = dict.fromkeys(keys, (False, 0.0)), replace(asked, evidence=kinds, rival=None)
    for key in keys:
        with suppress(InputError), quiet():  # The full test says what is wrong.
            result = verify_with(_owner(key, quick), given, quick).result
            shown[key] = bool(result.leaked_by), -min(row.log10_p or 0 for row in result.evidence)
    return sorted(keys, key=shown.__getitem__, reverse=True)


def _chosen(kinds: list[str], asked: VerifyOptions) -> list[str]:
    return [kind for kind in kinds if kind in (asked.evidence or kinds)]


def _claims_any(key: Path, asked: VerifyOptions) -> bool:
    return any(set(stored.claim.tests) & set(asked.evidence) for stored in claims_of(read_key(key), asked.vaults))


def _keyless(keys: list[Path], vaults: list[Vault]) -> Vault | None:
    """A vault with a release that none of these keys opens, and no key of its own."""
    for vault in (vault for vault in vaults if not vault.key.exists()):
        if any(not any(stored.claim.is_opened_by(read_key(key)) for key in keys) for stored in vault.claims()):
            return vault
    return None


def _require_no_other_release(owner: Owner, given: Given, asked: VerifyOptions) -> None:
    """After --force, the public claim is the later release's, and would clear a copy of the earlier one."""
    others = [stored.claim for stored in owner.kept if stored.claim.salt and stored.claim != owner.claim]
    kinds = _chosen(salted(), asked)
    if not others or not kinds:
        return
    rest, result = replace(asked, claim=None, roots=None, recorder=None, evidence=kinds), None
    with suppress(InputError):  # They may be of models that this suspect cannot be tested against.
        result = verify_with(open_owner(owner.key_path, None, None, kinds, others, owner.vaults), given, rest).result
    if result and result.verdict == "owned" and result.release:
        raise InputError(
            f"--claim {asked.claim}: the suspect carries the marks of another release under this key.",
            f"Give --claim {result.release.claim}, or no --claim.",
        )
