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


def stays_blocked(model: Predictor, blocked: Mapping[str, Labelled], classes: Sequence[str]) -> Check:
    """Return the check of the images and the handling that come off worst. `blocked` names the images."""
    found = []
    for subject, images in blocked.items():
        for name, handling in ORDINARY.items():
            scored = Predictions.of(behind(model, partial(handled, handling=handling)), images)
            most, words = scored.balanced_chance + MOST_LIFTED, f"accuracy on {subject} after {name}"
            check = checks.at_most("handling", words, scored, most, "near chance", classes, _MOST_PER_CLASS)
            found.append((check, scored.balanced))
    return max(found, key=lambda pair: (not pair[0].passed, pair[1]))[0]
