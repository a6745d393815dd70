"""A registry whose members may be named by dotted path, so that each is imported only when it is first used."""

from collections import UserDict
from pkgutil import resolve_name
from typing import Any, TypeVar

Member = TypeVar("Member")


class Registry(UserDict[str, Member]):
    def __init__(self, members: dict[str, Any]) -> None:
        super().__init__(members)

    def __getitem__(self, name: str) -> Member:
        member = self.data[name]
        return resolve_name(member) if isinstance(member, str) else member
