"""Approvals as a plugin."""

import trio

from tarry.approvals.guard import Guard
from tarry.approvals.requests import Approvals
from tarry.messages.errors import ConfigError
from tarry.messages.writes import agent_of
from tarry.plugin import Command, Finding, Invocation, Parts, PluginContext, Service, Tool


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
    commands = [
        Command("approval.list", requests.pending, "read", "GET /approvals", key="approvals"),
        Command("approval.get", requests.get, "read", "GET /approvals/{id}"),
        Command("approval.decide", requests.decide, "approve", "POST /approvals/{id}"),
    ]
    guards = {
        name: Guard(name, agent.approve, context.toolboxes, requests.ask, context.alerts)
        for name, agent in context.config.agents.items()
        if agent.approve
    }
    if not guards:  # What an earlier config left waiting can still be decided.
        return Parts(commands=commands, api=requests)

    def guard_call(tool: Tool, invocation: Invocation) -> Tool:
        guard = guards.get(agent_of(invocation.address))
        return guard.apply(tool, invocation) if guard else tool

    def validate() -> None:
        """A server may drop a tool at any time, and that must not keep the host from starting."""
        for name, guard in guards.items():
            has_servers = bool(context.config.agents[name].servers)
            if not has_servers and guard.knows_all_tools and (problem := guard.problem()):
                raise ConfigError(problem)

    async def check() -> list[Finding]:
        problems = [guard.problem() for guard in guards.values() if guard.knows_all_tools]
        return [Finding(problem) for problem in problems if problem]

    async def run() -> None:
        async with trio.open_nursery() as nursery:
            for guard in guards.values():
                nursery.start_soon(guard.check_once_started)
            await requests.run()

    return Parts(
        services=[Service("approvals", run)],
        middleware=[guard_call],
        commands=commands,
        validate=validate,
        check=check,
        api=requests,
    )
