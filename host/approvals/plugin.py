"""Approvals as a plugin."""

from collections.abc import Sequence
from functools import partial

import attrs
import trio

from tarry.approvals.commands import approval_commands
from tarry.approvals.guard import Guard
from tarry.approvals.reach import Reach
from tarry.approvals.requests import Approvals
from tarry.approvals.trust import Trust
from tarry.messages.errors import ConfigError
from tarry.messages.notes import CHANGING_TOOLS
from tarry.messages.writes import agent_of
from tarry.plugin import Finding, Invocation, Parts, PluginContext, Service, Tool


def approvals(context: PluginContext) -> Parts:
    requests = Approvals(
        intake=context.intake,
        writer=context.writer,
        reader=context.reader,
        signals=context.signals,
        events=context.events,
        outbox=context.outbox,
        now=context.now,
        shared=context.shared,
    )
    guards = {
        name: Guard(name, agent.approve, context.toolboxes, context.alerts)
        for name, agent in context.config.agents.items()
        if agent.approve
    }
    trust = Trust(context.config.trusted_tools)

    def is_guarded(agent: str, tool: Tool) -> bool:
        return agent in guards and guards[agent].is_guarded(tool)

    def changes_shared_notes(agent: str, tool: Tool) -> bool:
        is_note_tool = tool.spec.name in CHANGING_TOOLS and not tool.server
        return is_note_tool and context.config.agents[agent].memory == "agent"

    def objection(agent: str, tool: Tool, origins: Sequence[str]) -> str | None:
        """Why text from these sources may not lead to the call without a person."""
        if changes_shared_notes(agent, tool):
            sources, why = trust.limited(origins), "the agent's other addresses share its notes"
        else:
            sources, why = trust.objectors(tool, origins), "the tool is not among the trusted_tools"
        if not sources:
            return None
        return f"this address has read text from {' and '.join(sources)}, and {why}"

    def is_free(agent: str, tool: Tool, source: str) -> bool:
        return not is_guarded(agent, tool) and not objection(agent, tool, [source])

    def guard_call(tool: Tool, invocation: Invocation) -> Tool:
        """The middleware: a call that needs a person asks for one, and does nothing else."""
        if invocation.approved:
            return tool
        agent = agent_of(invocation.address)
        why = objection(agent, tool, invocation.origins) if invocation.origins else None
        if not why and not is_guarded(agent, tool):
            return tool
        ask = partial(requests.ask, tool, why)
        return attrs.evolve(tool, run=ask, atomic=True, interruptible=True, line=None)

    def validate() -> None:
        """A server may drop a tool at any time, and that must not keep the host from starting."""
        for name, guard in guards.items():
            has_servers = bool(context.config.agents[name].servers)
            if not has_servers and guard.knows_all_tools and (problem := guard.problem()):
                raise ConfigError(problem)

    async def check() -> list[Finding]:
        problems = [guard.problem() for guard in guards.values() if guard.knows_all_tools]
        reach = Reach(context.config, context.toolboxes, is_free)
        return [*[Finding(problem) for problem in problems if problem], *reach.findings()]

    async def run() -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trust.remember, context.reader, context.writer)
            for guard in guards.values():
                nursery.start_soon(guard.check_once_started)
            await requests.run()

    return Parts(
        services=[Service("approvals", run)],
        middleware=[guard_call],
        commands=approval_commands(requests),
        validate=validate,
        check=check,
        api=requests,
    )
