"""Who is calling, what it may do, and at which addresses."""

import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import cached_property
from typing import Literal, get_args

import attrs

from tarry.messages.errors import ForbiddenError

Right = Literal["send", "read", "urgent", "approve", "manage", "operate", "metrics"]
RIGHTS: tuple[Right, ...] = get_args(Right)


@attrs.frozen
class Grant:
    """The rights of one token or server."""

    name: str  # Records name it as the author of what it does.
    source: str  # Its writes have this source.
    rights: frozenset[Right]
    globs: tuple[str, ...] = ("*",)  # It reaches only the addresses that one of these matches.

    @classmethod
    def of(cls, name: str, source: str, may: Iterable[Right], agents: Iterable[str]) -> "Grant":
        return cls(name, source, frozenset(may), tuple(agents))

    @property
    def covers_all(self) -> bool:
        return "*" in self.globs

    @cached_property
    def prefixes(self) -> tuple[str, ...]:
        """Every address that it covers starts with one of these, so a query can use an index."""
        return tuple(re.split(r"[*?\[]", glob)[0] for glob in self.globs)

    @cached_property
    def _match(self) -> Callable[[str], object]:
        return re.compile("|".join(map(translate, self.globs)) or "(?!)").match

    def covers(self, address: str) -> bool:
        return self.covers_all or bool(self._match(address))

    def require(self, right: Right, address: str | None = None) -> None:
        """Raises `ForbiddenError` unless it has the right, and covers the address."""
        if right not in self.rights:
            raise ForbiddenError(f'{self.name} lacks the right "{right}".')
        if address is not None and not self.covers(address):
            own = ", ".join(self.globs) or "none"
            raise ForbiddenError(f"{self.name} may not use {address!r}. Its addresses are: {own}.")


OWNER = Grant("owner", "api", frozenset(RIGHTS))  # The host's own token, and Python code.
