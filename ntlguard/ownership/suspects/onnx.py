"""An ONNX file as a suspect."""

from contextlib import suppress
from pathlib import Path

from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.spec import Preprocessing
from ntlguard.models.description import Description
from ntlguard.models.io.file import METADATA_KEY, spec_from
from ntlguard.models.io.onnx_graph import is_onnx
from ntlguard.models.io.onnx_session import OnnxSession
from ntlguard.models.io.stored import OnnxFile
from ntlguard.ownership.replies import DECLINED, Reply, Responder
from ntlguard.ownership.suspects.base import Access, Hints, Suspect
from ntlguard.ownership.suspects.vocabulary import Vocabulary


class OnnxSuspect(Suspect):
    in_hand = True
    has_own_names = True

    @classmethod
    def accepts(cls, given: object) -> bool:
        return isinstance(given, Path) and is_onnx(given)

    def __init__(self, given: Path, hints: Hints) -> None:
        super().__init__(given, hints)
        self.name, self._session = str(given), OnnxSession(given)
        metadata = self._session.metadata
        own = Description.of(spec_from(metadata[METADATA_KEY], given)) if METADATA_KEY in metadata else None
        said = hints.described(own)
        self.preprocessing, self.classes = said.preprocessing(), said.classes or hints.classes()
        self.normalises_itself = self._session.takes_bytes
        self.access = Access.LABELS | Access.SCORES
        with suppress(InputError):  # ONNX Runtime alone can run it.
            self.take_tensors(OnnxFile(given))
            self.access |= Access.TENSORS

    def responder(self, preprocessing: Preprocessing) -> Responder:
        session, vocabulary = self._session, Vocabulary(self.classes, blank=DECLINED)

        def run(batch: Tensor) -> Reply:
            outputs = session.run(batch, preprocessing)
            if (rows := session.rows(batch)) == 1:  # It may have squeezed the batch away.
                outputs = [it if isinstance(it, list) or it.shape[:1] == (1,) else it[None] for it in outputs]
            labels, scores = vocabulary.reply(dict(enumerate(outputs)), rows, self.name)
            return Reply(labels[: len(batch)], None if scores is None else scores[: len(batch)])

        return lambda images: Reply.join(list(map(run, session.batches(images, preprocessing))))
