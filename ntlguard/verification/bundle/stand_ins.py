"""The suspect and the images of a verification, as a bundle recorded them."""

import math
from collections import defaultdict, deque

import torch
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.data.pixels import Labelled
from ntlguard.evidence import needing
from ntlguard.evidence.images import TestImages
from ntlguard.evidence.reference import Reference
from ntlguard.suspects.base import Access, InputFormat, Suspect, SuspectConfig
from ntlguard.suspects.replies import Reply, Responder
from ntlguard.vault.keys.key import Key
from ntlguard.verification.bundle import format as form
from ntlguard.verification.bundle.reader import Bundle


class RecordedSuspect(Suspect):
    """It knows an answer only by the very pixels of its query, which the tests make again from the key."""

    @classmethod
    def accepts(cls, given: object) -> bool:
        return isinstance(given, Bundle)

    def __init__(self, given: Bundle, hints: SuspectConfig, session: form.Session, key: Key) -> None:
        super().__init__(given, hints)
        self._bundle, self._session, self._key = given, session, key if session.withheld else None
        self.name, self.classes, self.preprocessing = session.suspect, session.classes, session.preprocessing
        self.access = Access(sum(Access[name].value for name in set(session.gives)))
        self.in_hand, self.tensors = session.in_hand, given.tensors(form.TENSORS)
        self.metered, self.paid = session.metered, False
        self.undecoded, self.most_images = session.undecoded, form.MOST_JUDGED
        if (
            self.tensors is None
            and Access.TENSORS in self.access
            and set(needing(Access.TENSORS)) - set(session.skipped)
        ):
            raise given.altered(f"it lacks {form.TENSORS}")
        if self.tensors is not None and self.digest != given.manifest.digests.get("tensors"):
            raise given.altered(f"{form.TENSORS} has another digest than the suspect had")
        self._replies = defaultdict[tuple[int, str], deque[Reply]](deque)
        for answered in given.answers():
            row = (
                None
                if answered.scores is None
                else [[math.nan if score is None else score for score in answered.scores]]
            )
            reply = Reply(torch.tensor([answered.label]), None if row is None else torch.tensor(row))
            self._replies[answered.way, answered.query].append(reply)
        if not session.withheld:
            given.require_pictures({name for _, name in self._replies})

    def lacks(self, needed: Access) -> str | None:
        return super().lacks(needed) and self._session.lacks.get(str(needed.name), super().lacks(needed))

    def has_digest(self, digest: str) -> bool | None:
        return self.digest == digest or self._session.has_digests.get(digest)

    def input_formats(self) -> list[InputFormat]:
        return self._session.ways

    def responder_for(self, fed_as: InputFormat) -> Responder:
        def reply(image: Tensor) -> Reply:
            known = self._replies.get((self._session.ways.index(fed_as), form.query_name(image, self._key)))
            if not known:  # As the suspect did, if it failed at this point.
                raise InputError(
                    f"{self._bundle.path}: it has no answer to one of the test's queries.",
                    "Give the private folder that it was made with, whole.",
                )
            return known.popleft() if len(known) > 1 else known[0]

        return lambda images: Reply.join(list(map(reply, images)))


class RecordedImages(TestImages):
    def __init__(self, bundle: Bundle, session: form.Session, own: TestImages) -> None:
        """`own` are the images that the private folder gives."""
        super().__init__(None, None, None, own.size)
        self._salted = None if own.for_probes is own else own.for_probes
        self._bundle, self.name, self.names = bundle, session.images, session.label_classes
        parts = bundle.tensors(form.IMAGES) or {}
        for use in {name.partition("/")[0] for name in parts}:
            images, labels = (parts.get(f"{use}/{part}", torch.zeros(())) for part in ("images", "labels"))
            fits = images.ndim == 4 and images.shape[1] == 3 and labels.shape == images.shape[:1]
            if not fits or (images.dtype, labels.dtype) != (torch.uint8, torch.int64):
                raise bundle.altered(f"{form.IMAGES} holds no images")
            self.shown[use] = Labelled(images, labels)

    @property
    def labelled(self) -> bool:
        return bool({"labels", "probes"} & self.names.keys())

    def ordinary(self, reference: Reference, most: int) -> Tensor | None:
        self.unsalted |= reference.salt in self.shown
        return self.shown[reference.salt].images if reference.salt in self.shown else None

    def probes(self, suspect: Suspect) -> Labelled:
        if "probes" not in self.shown:
            raise InputError(f"{self._bundle.path}: it has no images for the patch test.", "Test the suspect itself.")
        self.unsalted |= not (self._salted and self._salted.probes(suspect).images.equal(self.shown["probes"].images))
        return self.shown["probes"]

    def probe_classes(self, suspect: Suspect) -> tuple[str, ...]:
        return self.names.get("probes") or self.names["labels"]

    def sample(self, suspect: Suspect) -> Labelled | None:
        return self.shown.get("sample")

    def judged(self, suspect: Suspect) -> Labelled | None:
        return self.shown.get("judged")

    def sample_classes(self, suspect: Suspect) -> tuple[str, ...]:
        return self.names.get("sample", ())

    def label_classes(self, suspect: Suspect) -> tuple[str, ...]:
        return self.names["labels"]
