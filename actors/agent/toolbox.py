"""One agent's tools, under names that every provider takes."""

import difflib
import glob
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import attrs

from tarry.actors.ports import Tool, ToolServer, ToolSpec
from tarry.messages.config import AgentConfig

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


def matches(entry: str, tool: Tool) -> bool:
    """Whether a name or a glob from the config means this tool."""
    name = tool.spec.name
    names = (name, f"{tool.server}__{name}") if tool.server else (name,)
    return entry in names or any(fnmatchcase(each, entry) for each in names)


class Toolbox:
    """Owns the names under which an agent's tools are offered. It follows its servers' lists."""

    def __init__(
        self,
        config: AgentConfig,
        own: Sequence[Tool],
        messaging: Sequence[Tool],
        recall: Sequence[Tool],
        servers: Sequence[ToolServer],
    ) -> None:
        self.servers = servers
        self.refuses_built_in = False  # The agent's provider has turned those tools down.
        self._config = config
        self._recall = recall
        self._built_in = [*recall, *messaging]
        self._fixed = [*own, *self._built_in]
        self._recall_count = sum(map(self.is_shown, recall))
        self._built_in_count = sum(map(self.is_shown, self._built_in))
        self._specs: tuple[ToolSpec, ...] = ()
        self._name_tools()

    @property
    def tools(self) -> list[Tool]:
        """All the agent's tools, with those that are hidden."""
        return [*self._fixed, *[tool for server in self.servers for tool in server.tools]]

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        """The same tuple for as long as the tools stay the same, so that others can cache by it."""
        for server, listed in self._listed:
            if server.tools is not listed:
                self._name_tools()
                break
        return self._specs

    @property
    def has_own_tools(self) -> bool:
        return len(self.specs) > self._built_in_count

    def offered(self, *, history_is_hidden: bool) -> tuple[ToolSpec, ...]:
        """An agent with no other tools gets the recall tools only once they have a use."""
        if self.refuses_built_in and not self.has_own_tools:
            return ()
        specs = self.specs
        return specs if history_is_hidden or len(specs) > self._recall_count else ()

    def is_shown(self, tool: Tool) -> bool:
        """A tool that is not shown is neither offered nor run.

        `only_tools` leaves the recall tools, since excerpts and summaries refer to them.
        """
        hidden, only = self._config.hide_tools, self._config.only_tools
        if any(matches(entry, tool) for entry in hidden):
            return False
        return only is None or self.is_recall(tool) or any(matches(entry, tool) for entry in only)

    def is_recall(self, tool: Tool) -> bool:
        return tool in self._recall

    def find_clash(self) -> str | None:
        """Describes a name that two tools have. A server's tools are told apart by its name."""
        shown = filter(self.is_shown, self.tools)
        uses = Counter(tool.spec.name for tool in shown if not tool.server)
        name = next((name for name in uses if uses[name] > 1), None)
        if any(tool.spec.name == name for tool in self._built_in):
            return f": the name {name!r} is a built-in tool's"
        return name and f" has two tools named {name!r}, counting any that a plugin gives it"

    def find_unmatched(self) -> Iterator[tuple[str, bool]]:
        """Describes each entry of `hide_tools` and `only_tools` that matches no tool.

        With each comes whether it is a glob, which may be there for tools that are yet to come.
        """
        config, tools = self._config, self.tools
        for key, entries in (("hide_tools", config.hide_tools), ("only_tools", config.only_tools)):
            for entry in entries or ():
                if not any(matches(entry, tool) for tool in tools):
                    near = difflib.get_close_matches(entry, [tool.spec.name for tool in tools], 1)
                    hint = f" Did you mean {near[0]!r}?" if near else ""
                    yield f"{key}: {entry!r} matches no tool.{hint}", glob.has_magic(entry)

    def _name_tools(self) -> None:
        self._listed = [(server, server.tools) for server in self.servers]
        shown = [tool for tool in self.tools if self.is_shown(tool)]
        uses = Counter(tool.spec.name for tool in shown)
        specs: dict[str, ToolSpec] = {}
        self._by_name: dict[str, Tool] = {}
        for tool in shown:
            name = tool.spec.name
            if tool.server:
                self._by_name.setdefault(lasting_name(tool), tool)
                name = lasting_name(tool) if uses[name] > 1 else name
            wire_name = _wire_name(name)
            if wire_name not in specs:
                specs[wire_name] = attrs.evolve(tool.spec, name=wire_name)
                self._by_name[wire_name] = tool
                self._by_name.setdefault(name, tool)
        if tuple(specs.values()) != self._specs:
            self._specs = tuple(specs.values())

    def find(self, name: str) -> Tool | None:
        return self._by_name.get(name) if self.specs else None  # Reading `specs` updates the names.

    def missing_server(self, name: str) -> ToolServer | None:
        """The server that a call must wait for: the tool's own, or any that may yet list it."""
        if tool := self.find(name):
            away = (s for s in self.servers if s.name == tool.server and not s.is_connected)
            return next(away, None)
        return next((server for server in self.servers if not server.has_listed), None)
