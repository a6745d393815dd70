"""`ntlguard predict`."""

from collections.abc import Iterator

import ntlguard


def describe(result: "ntlguard.PredictResult") -> Iterator[str]:
    width = min(40, max(len(prediction.label) for prediction in result.predictions))
    for prediction in result.predictions:
        yield f"{prediction.label:<{width}}  {prediction.file}"
