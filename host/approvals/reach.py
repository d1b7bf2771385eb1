"""For `tarry check`: which source can reach which tool without a person."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import attrs

from tarry.messages.access import Grant
from tarry.messages.config import Config
from tarry.messages.config.chat import room_named
from tarry.messages.writes import agent_of
from tarry.plugin import Finding, Tool, Toolbox, matches


@attrs.frozen
class Exposure(Finding):
    """What one source can reach. It is part of a check's result, and no problem or note."""


@attrs.frozen
class Reach:
    """Follows each source's text to its agents, and on to those that they may pass it to."""

    _config: Config
    _toolboxes: Mapping[str, Toolbox]
    _is_free: Callable[[str, Tool, str], bool]  # It is given an agent, its tool and a source.

    def findings(self) -> Iterator[Finding]:
        for source in self._config.trusted_tools:
            yield from self._unmatched(source)
            yield from self._unmatched_globs(source)
            free = {
                agent: self._describe_free_tools(agent, source)
                for agent in self._agents(source, with_approvals=False)
            }
            if free:
                lists = [
                    f"{agent}: {', '.join(tools) or 'no tool'}" for agent, tools in free.items()
                ]
                text = f"Without a person, {source} can reach {'; '.join(lists)}."
                yield Exposure(text, is_problem=False)

    def _unmatched_globs(self, source: str) -> Iterator[Finding]:
        kind, _, name = source.partition(":")
        for glob in self._config.tokens[name].agents if kind == "token" else ():
            if not any(map(Grant.of(name, source, (), [glob]).reaches_agent, self._config.agents)):
                yield Finding(f"tokens.{name}.agents: {glob!r} matches no address of any agent.")

    def _unmatched(self, source: str) -> Iterator[Finding]:
        toolboxes = [self._toolboxes[name] for name in self._agents(source, with_approvals=True)]
        if not all(server.has_listed for each in toolboxes for server in each.servers):
            return
        tools = [tool for each in toolboxes for tool in each.tools]
        kind, _, name = source.partition(":")
        for entry in self._config.trusted_tools[source] or ():
            if not any(matches(entry, tool) for tool in tools):
                near = difflib.get_close_matches(entry, [tool.spec.name for tool in tools], 1)
                hint = f" Did you mean {near[0]!r}?" if near else ""
                yield Finding(f"{kind}s.{name}.trusted_tools: {entry!r} matches no tool.{hint}")

    def _describe_free_tools(self, agent: str, source: str) -> list[str]:
        toolbox = self._toolboxes[agent]
        uses = Counter(tool.spec.name for tool in toolbox.tools)
        names = [
            f"{it.server}__{it.spec.name}" if it.server and uses[it.spec.name] > 1 else it.spec.name
            for it in self._free_tools(agent, source)
        ]
        unlisted = [server.name for server in toolbox.servers if not server.has_listed]
        return names + [f"the unknown tools of {name}" for name in unlisted]

    def _free_tools(self, agent: str, source: str) -> list[Tool]:
        toolbox = self._toolboxes[agent]
        tools = [tool for tool in toolbox.tools if toolbox.is_shown(tool)]
        return [
            it for it in tools if not toolbox.is_recall(it) and self._is_free(agent, it, source)
        ]

    def _agents(self, source: str, *, with_approvals: bool) -> list[str]:
        agents = self._first_agents(source)
        for agent in agents:  # The list grows as it is walked.
            free = [tool.spec.name for tool in self._free_tools(agent, source)]
            table = self._config.agents[agent]
            ways = {"message_agent": table.may_message, "delegate": table.may_delegate}
            for tool, others in ways.items():
                if with_approvals or tool in free:
                    agents += [it for it in others if it not in agents]
        return agents

    def _first_agents(self, source: str) -> list[str]:
        config, (kind, _, name) = self._config, source.partition(":")
        if kind == "webhook":
            return [agent_of(config.webhooks[name].agent)]
        if kind == "chat":  # People can also answer what another agent has posted in a room.
            has_alerts = room_named(config.host.alert_webhook or "")
            others = [
                agent
                for agent, table in config.agents.items()
                if has_alerts or room_named(table.page_to or "") or config.posts_to_chats(agent)
            ]
            return list(dict.fromkeys([config.chats[name].agent, *others]))
        caller = config.tokens[name] if kind == "token" else config.servers[name]
        grant = Grant.of(name, source, caller.may, caller.agents)
        return [
            agent
            for agent, table in config.agents.items()
            if (kind == "server" and name in table.servers)
            or ("send" in grant.rights and grant.reaches_agent(agent))
        ]
