"""Which data and weights can be had."""

from dataclasses import dataclass, field
from pathlib import Path

from ntlguard.core.errors import NtlguardError
from ntlguard.data.catalogue import find_entry
from ntlguard.data.lookup import load_data, locate
from ntlguard.models.backbones import new_classifier
from ntlguard.research.reproduction.jobs import Job
from ntlguard.research.reproduction.toy import MADE_FROM
from ntlguard.research.segmentation import mcubes


@dataclass
class Supplies:
    fetch: bool
    """False: download nothing, and take it that a download would work."""
    remedies: dict[str, str] = field(default_factory=dict)
    """By what is lacking."""
    _known: set[str] = field(default_factory=set)

    def lacks_data(self, name: str) -> str | None:
        entry = find_entry(MADE_FROM.get(name, name))
        lack = f"the data set {entry.name if entry else name}"
        if lack not in self._known:
            self._known.add(lack)
            try:
                if name == mcubes.NAME:
                    mcubes.find_mcubes()
                elif entry and not isinstance(locate(entry.name, "data set"), Path) and self.fetch:
                    load_data(entry.name, "data set")
            except NtlguardError as error:
                self.remedies[lack] = str(error)
        return lack if lack in self.remedies else None

    def lacks_weights(self, job: Job) -> str | None:
        settings = job.settings
        lack = f"the published weights of {settings.backbone}"
        if self.fetch and lack not in self._known:
            self._known.add(lack)
            try:
                new_classifier(settings.backbone, "ab", settings.size, pretrained=settings.pretrained)
            except NtlguardError as error:
                self.remedies[lack] = f"{error.cause} Check the network."
        return lack if lack in self.remedies else None
