"""One agent's tools, under names that every provider takes."""

import re
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

import attrs

from tarry.actors.slot import Bell
from tarry.actors.tools.base import Tool, ToolSpec

_WIRE_CHARS = 64
_NOT_ON_WIRE = re.compile(r"[^a-zA-Z0-9_-]")


def _wire_name(name: str) -> str:
    """The name itself if providers take it. Otherwise its checksum keeps it apart from others."""
    safe = _NOT_ON_WIRE.sub("_", name)
    if safe == name and 0 < len(name) <= _WIRE_CHARS:
        return name
    return f"{safe[: _WIRE_CHARS - 9]}_{zlib.crc32(name.encode()):08x}"


def lasting_name(tool: Tool) -> str:
    """The name that finds this very tool, whichever others come and go."""
    return _wire_name(f"{tool.server}__{tool.spec.name}" if tool.server else tool.spec.name)


class ToolServer(Protocol):
    """A server that lends an agent its tools."""

    name: str
    has_listed: bool
    changed: Bell  # Rings whenever it connects or lists its tools.

    @property
    def is_connected(self) -> bool: ...


class Toolbox:
    def __init__(self) -> None:
        self.specs: tuple[ToolSpec, ...] = ()  # A new tuple only when the tools change.
        self.starting: list[Callable[[], Awaitable[object]]] = []  # Bounded waits for servers.
        self.servers: list[ToolServer] = []
        self._groups: dict[str, Sequence[Tool]] = {}
        self._by_name: dict[str, Tool] = {}

    @property
    def tools(self) -> list[Tool]:
        return [tool for _, group in sorted(self._groups.items()) for tool in group]

    def set(self, group: str, tools: Sequence[Tool]) -> None:
        """Replace one group of tools: the agent's functions, one server's, one feature's."""
        self._groups[group] = tools
        uses = Counter(tool.spec.name for tool in self.tools)
        specs: dict[str, ToolSpec] = {}
        self._by_name = {}
        for tool in self.tools:
            name = tool.spec.name
            if tool.server:
                self._by_name.setdefault(lasting_name(tool), tool)
                name = lasting_name(tool) if uses[name] > 1 else name
            wire_name = _wire_name(name)
            if wire_name not in specs:
                specs[wire_name] = attrs.evolve(tool.spec, name=wire_name)
                self._by_name[wire_name] = tool
                self._by_name.setdefault(name, tool)
        if tuple(specs.values()) != self.specs:
            self.specs = tuple(specs.values())

    def find(self, name: str) -> Tool | None:
        return self._by_name.get(name)

    def missing_server(self, name: str) -> ToolServer | None:
        """The server that a call must wait for: the tool's own, or any that may yet list it."""
        if tool := self.find(name):
            away = (s for s in self.servers if s.name == tool.server and not s.is_connected)
            return next(away, None)
        return next((server for server in self.servers if not server.has_listed), None)
