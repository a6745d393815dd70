"""Write the ownership test's queries as files."""

from ntlguard.core.files import PathLike, as_path
from ntlguard.core.memory import reporting_memory
from ntlguard.keys.key import remembering_piped_keys
from ntlguard.ownership.challenge.making import make_challenge
from ntlguard.results.verification import ChallengeResult


@reporting_memory()
@remembering_piped_keys()
def challenge(*, key: PathLike, out: PathLike, data: PathLike | None = None, bgr: bool = False) -> ChallengeResult:
    """Write the ownership test's queries as files, for a suspect that somebody else will ask.

    Args:
        key: Your ownership key.
        out: A new or empty folder.
        data: Where the images come from. None: the training data that the key's folder records.
        bgr: Swap red and blue, for a second try at a service that may do so too. It doubles the p-value.

    Returns:
        The folder of queries, and the blank sheet whose answers `verify` reads back.

    Example:
        >>> made = ntlguard.challenge(key="model.private/key.json", out="challenge")
        >>> found = ntlguard.verify(challenge=made.out, answers="filled-in.csv")
    """
    return make_challenge(as_path(key), as_path(out), data, bgr=bgr)
