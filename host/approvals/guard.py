"""Which of an agent's tools wait for a person."""

import difflib
from collections.abc import Mapping, Sequence
from operator import is_

import attrs

from tarry.plugin import Alerts, Tool, Toolbox, matches


@attrs.define(eq=False)
class Guard:
    """Decides which of one agent's calls wait for a person, by the entries of its `approve`.

    An entry that matches no tool may be the misspelt name of any, so then all of them wait. That
    starts once every server has listed its tools. A server that is down has none to guard.
    """

    _agent: str
    _approve: Sequence[str]
    _toolboxes: Mapping[str, Toolbox]
    _alerts: Alerts
    _alerted: str | None = None  # The reason of the last alert, which is not raised twice.
    _checked: list[Sequence[Tool]] | None = None  # `_problem` is for these lists of servers' tools.
    _problem: str | None = None

    @property
    def knows_all_tools(self) -> bool:
        return all(server.has_listed for server in self._toolboxes[self._agent].servers)

    def problem(self) -> str | None:
        """Names the first entry of `approve` that matches no tool."""
        toolbox = self._toolboxes[self._agent]
        lists = [server.tools for server in toolbox.servers]
        if self._checked is None or not all(map(is_, lists, self._checked)):
            self._checked, self._problem = lists, self._find_problem(toolbox.tools)
        return self._problem

    async def check_once_started(self) -> None:
        for server in self._toolboxes[self._agent].servers:
            await server.wait_started()
        if not self._guards_all() and (problem := self.problem()):
            self._alert(f"{problem} One of the agent's servers has not listed its tools yet.")

    def _guards_all(self) -> bool:
        if (problem := self.problem()) and self.knows_all_tools:
            self._alert(f"{problem} Until that is mended, all the agent's tools wait for approval.")
            return True
        return False

    def _alert(self, reason: str) -> None:
        if reason != self._alerted:
            self._alerted = reason
            self._alerts.alert("approve-unmatched", reason, agent=self._agent)

    def _find_problem(self, tools: list[Tool]) -> str | None:
        for entry in self._approve:
            if not any(matches(entry, tool) for tool in tools):
                names = [tool.spec.name for tool in tools]
                near = difflib.get_close_matches(entry, names, 1)
                known = ", ".join(names) or "none"
                hint = f"Did you mean {near[0]!r}?" if near else f"The tools are: {known}."
                if entry.startswith("channel_"):
                    hint += " The channel tools come with a server's grant of channels."
                return f"agents.{self._agent}.approve: {entry!r} matches no tool. {hint}"
        return None

    def is_guarded(self, tool: Tool) -> bool:
        return any(matches(entry, tool) for entry in self._approve) or self._guards_all()
