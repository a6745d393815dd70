"""Methods turn the two streams into named losses."""

from ntlguard.methods.base import Method
from ntlguard.methods.hntl import Hntl
from ntlguard.methods.supervised import Supervised

METHODS: dict[str, type[Method]] = {"hntl": Hntl, "supervised": Supervised}
