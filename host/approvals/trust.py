"""Which tools the text of each outside source may lead to without a person.

The store marks an address with every source that it has read from, whether or not the source has a
limit. The limits are looked up at each call, so a new one also holds for what was read before it.
"""

from collections.abc import Iterable, Mapping, Sequence

import attrs

from tarry.messages import json
from tarry.messages.errors import StoreUnavailableError
from tarry.plugin import Reader, Tool, Writer, matches, retrying
from tarry.store.facts import SetFact, fact

_FACT = "trusted_tools"
# These only read the address's own history, and excerpts and summaries refer to them.
_ALWAYS_TRUSTED = ("search_history", "read_entry")


@attrs.define(eq=False)
class Trust:
    """Owns each source's limit. One that leaves the config keeps its last, as its text stays."""

    _configured: Mapping[str, Sequence[str] | None]
    _remembered: Mapping[str, Sequence[str]] | None = None  # It is None until it has been read.

    def objectors(self, tool: Tool, origins: Iterable[str]) -> list[str]:
        """Those of the sources that do not trust the tool."""
        if tool.spec.name in _ALWAYS_TRUSTED and not tool.server:
            return []
        return [origin for origin in origins if not self._trusts(origin, tool)]

    def limited(self, origins: Iterable[str]) -> list[str]:
        """Those of the sources that have `trusted_tools`, whatever is among them."""
        return [origin for origin in origins if self._limit(origin) is not None]

    async def remember(self, reader: Reader, writer: Writer) -> None:
        """Read the limits of earlier configs, and store those of this one."""
        retry = retrying(StoreUnavailableError, most_seconds=2)
        body: str | None = await retry(reader.read, fact, _FACT)
        stored = self._remembered = json.loads(body or "{}")
        merged = {**stored, **self._configured}
        limits = {source: list(tools) for source, tools in merged.items() if tools is not None}
        if limits != stored:
            await writer.commit(SetFact(_FACT, json.to_text(limits)))

    def _trusts(self, origin: str, tool: Tool) -> bool:
        entries = self._limit(origin)
        return entries is None or any(matches(entry, tool) for entry in entries)

    def _limit(self, origin: str) -> Sequence[str] | None:
        if origin in self._configured:
            return self._configured[origin]
        return () if self._remembered is None else self._remembered.get(origin)
