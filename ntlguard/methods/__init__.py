"""Methods turn the two streams into named losses."""

from ntlguard.methods.adaptation import Adapter, Erm
from ntlguard.methods.adversarial import Dann, Nci
from ntlguard.methods.base import Method
from ntlguard.methods.hntl import Hntl
from ntlguard.methods.supervised import Supervised

METHODS: dict[str, type[Method]] = {"hntl": Hntl, "supervised": Supervised}
ADAPTERS: dict[str, type[Adapter]] = {"nci": Nci, "dann": Dann, "erm": Erm}
