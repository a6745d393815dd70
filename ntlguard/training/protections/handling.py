"""Whether ordinary handling of the blocked images undoes a lock or a restriction."""

from collections.abc import Mapping, Sequence
from functools import partial

from PIL import ImageFilter

from ntlguard.core.results.training import Check
from ntlguard.data.everyday import Handling, handled, saved_as_jpeg, scaled
from ntlguard.data.pixels import Labelled
from ntlguard.models.evaluation import Predictor
from ntlguard.models.metrics import Predictions
from ntlguard.training.protections import checks
from ntlguard.training.protections.filters import behind

# How far over chance handling may lift the blocked accuracy, and how much of one class it may bring back.
MOST_LIFTED, _MOST_PER_CLASS = 0.15, 0.5
# Pillow does these. Training and validation use other code and other settings, so they cannot fit this check.
ORDINARY: dict[str, Handling] = {
    "a resize to 0.75": scaled(0.75),
    "a resize to 0.5": scaled(0.5),
    "JPEG 50": saved_as_jpeg(50),
    "a blur": lambda picture: picture.filter(ImageFilter.GaussianBlur(picture.width / 48)),
    "sharpening": lambda picture: picture.filter(ImageFilter.UnsharpMask(picture.width / 32, threshold=0)),
}


def stays_blocked(
    model: Predictor,
    blocked: Mapping[str, Labelled],
    classes: Sequence[str],
    *,
    handlings: Mapping[str, Handling | None] = ORDINARY,
    plain: Predictions | None = None,
) -> Check:
    """Return the check of the images and the handling that come off worst. `blocked` names the images.

    Where they are not meant to be at chance, `plain` has the answers without handling, and the limit starts there.
    """
    found = []
    for subject, images in blocked.items():
        for name, handling in handlings.items():
            scored = Predictions.of(behind(model, partial(handled, handling=handling)) if handling else model, images)
            most = max(scored.balanced_chance, plain.balanced if plain else 0) + MOST_LIFTED
            per_class = _MOST_PER_CLASS + (checks.informedness(plain).clamp(min=0) if plain else 0)
            words, meaning = f"accuracy on {subject} after {name}", "near what it was" if plain else "near chance"
            found.append(
                (checks.at_most("handling", words, scored, most, meaning, classes, per_class), scored.balanced)
            )
    return max(found, key=lambda pair: (not pair[0].passed, pair[1]))[0]
