"""Methods turn the two streams into named losses. A new one is a module with a `Method`, and a line here."""

from ntlguard.core.config.settings import Settings
from ntlguard.core.registry import Registry
from ntlguard.training.methods.base import Method
from ntlguard.training.methods.hntl.method import Hntl
from ntlguard.training.methods.hntl.variants import HntlD2s, WithoutContent, WithoutStyle
from ntlguard.training.methods.supervised import Supervised

METHODS = Registry[type[Method]](
    {
        "hntl": Hntl,
        "hntl-d2s": HntlD2s,
        "hntl-no-content": WithoutContent,
        "hntl-no-style": WithoutStyle,
        "ntl": "ntlguard.research.methods.ntl.method:Ntl",
        "cuti": "ntlguard.research.methods.cuti:Cuti",
        "target-class": "ntlguard.research.methods.target_class:TargetClass",
        "supervised": Supervised,
    }
)


def last_section(settings: Settings) -> str:
    """The settings that schedule a protecting run's last phase."""
    return "imprint" if settings.front.share and METHODS[settings.method].has_front else "distil"
