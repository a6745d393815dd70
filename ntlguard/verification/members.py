"""Test each model in a folder or an archive, and name the one that matched."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.progress import note
from ntlguard.formats.search import Member, Search, searching
from ntlguard.verification.run import Verification, VerifyOptions

Test = Callable[[Path, VerifyOptions], Verification]


def verify_members(given: Path, asked: VerifyOptions, test: Test) -> Verification:
    """Each model is another chance for a fluke. Without a proof, one that could not be read is a doubt."""
    with searching(given) as search:
        models, errors = search.models, search.unread
        if given.is_dir() and not errors and [member.path for member in models] == [given]:
            return test(given, asked)
        if not models:
            raise next(iter(errors), None) or InputError(
                f"{given}: it holds no model in a format that ntlguard reads.",
                "An app may download or encrypt its model. Give that file, in a format that docs/formats.md lists.",
            )
        note(f"{given} holds {len(models):,} model{'s' * (len(models) > 1)}.")
        asked = replace(asked, keys=asked.keys * len(models), shown=search.shown)
        found, failures = _each(search, asked, test)
        if not found:
            raise failures[0]
        member = max(found, key=lambda member: (found[member].rank, bool(found[member].result.leaked_by)))
        # A bundle records one test, so that is run again.
        best = test(member.path, asked) if asked.recorder else found[member]
    result, errors = best.result, [*failures, *errors]
    name = None if member.name == Path() else member.name.as_posix()
    best = best.with_fields(member=name, asked=sum(each.result.asked for each in found.values()))
    if result.verdict == "owned":
        return best
    reason = f"None of its {len(models):,} models is proved. {result.reason}" if len(models) > 1 else result.reason
    if errors:
        unread = f"{len(errors):,} more could not be tested, such as" if errors[1:] else "One could not be tested:"
        return best.with_fields(verdict="inconclusive", reason=f"{unread} {errors[0]} As for the rest: {reason}")
    return best.with_fields(reason=reason)


def _each(search: Search, asked: VerifyOptions, test: Test) -> tuple[dict[Member, Verification], list[InputError]]:
    """Stop at a proof, unless a customer is still to be named."""
    found, errors, left = {}, [], replace(asked, recorder=None)
    for member in search.models:
        try:
            found[member] = test(member.path, left)
        except InputError as error:
            if error.cause.startswith("--"):  # The fault is a flag's, and not this member's.
                raise InputError(search.shown(error.cause), error.remedy) from error
            errors.append(InputError(search.shown(error.cause), error.remedy))
            continue
        result, left = found[member].result, left.after(found[member].result.asked)
        if result.verdict == "owned" and (result.leaked_by or not result.customers):
            break
    return found, errors
