"""Who is calling, what it may do, and at which addresses."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase, translate
from functools import cached_property
from typing import Literal, get_args

import attrs

from tarry.messages.errors import ConfigError, ForbiddenError, UnknownAgentError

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

    @cached_property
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

    def only_covered(self, addresses: Iterable[str]) -> Iterable[str]:
        return filter(self._match, addresses)

    def covers_agent(self, name: str) -> bool:
        """Whether it covers the agent's own address and every one of its instances."""
        open_ended = (glob for glob in self.globs if glob.endswith("*"))
        return self.covers(name) and any(fnmatchcase(f"{name}:", glob) for glob in open_ended)

    def reaches_agent(self, name: str) -> bool:
        """Whether it may cover some address of the agent. A `*` matches a colon too."""
        return self.covers(name) or any(
            prefix.startswith(f"{name}:") or (prefix != glob and name.startswith(prefix))
            for prefix, glob in zip(self.prefixes, self.globs, strict=True)
        )

    def require(self, right: Right, address: str | None = None) -> None:
        """Raises `ForbiddenError` unless it has the right, and covers the address."""
        if right not in self.rights:
            raise ForbiddenError(f'{self.name} lacks the right "{right}".')
        if address is not None and not self.covers(address):
            raise ForbiddenError(f"{self.name} may not use {address[:300]!r}. {self._own}")

    def require_all_addresses(self, what: str) -> None:
        if not self.covers_all:
            raise ForbiddenError(f"{what} is for callers that have every address. {self._own}")

    def without_hint(self, error: UnknownAgentError) -> UnknownAgentError:
        """The error as this caller may see it. The usual hint names other agents."""
        return (
            error if self.covers_all else UnknownAgentError(f"There is no such agent. {self._own}")
        )

    @property
    def _own(self) -> str:
        return f"The addresses of {self.name} are: {', '.join(self.globs) or 'none'}."


def check_globs(globs: Iterable[str]) -> None:
    """Check the key `agents` of a token or a server."""
    if not globs or not all(glob and glob.isprintable() for glob in globs):
        raise ConfigError('agents must list globs on addresses, such as "support:*"')


OWNER = Grant("owner", "api", frozenset(RIGHTS))  # The host's own token, and Python code.
NOBODY = Grant("a caller with no token", "nobody", frozenset(), ())
