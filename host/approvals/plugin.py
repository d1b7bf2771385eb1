"""Approvals as a plugin."""

import trio

from tarry.approvals.guard import Guard
from tarry.approvals.requests import Approvals
from tarry.messages.errors import ConfigError
from tarry.messages.writes import agent_of
from tarry.plugin import Invocation, Parts, PluginContext, Service, Tool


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
        name: Guard(name, agent.approve, context.toolboxes, requests.ask, context.alerts)
        for name, agent in context.config.agents.items()
        if agent.approve
    }
    if not guards:
        return Parts(api=requests)  # What an earlier config left waiting can still be decided.

    def guard_call(tool: Tool, invocation: Invocation) -> Tool:
        guard = guards.get(agent_of(invocation.address))
        return guard.apply(tool, invocation) if guard else tool

    def validate() -> None:
        for guard in guards.values():
            if guard.knows_all_tools and (problem := guard.problem()):
                raise ConfigError(problem)

    async def run() -> None:
        async with trio.open_nursery() as nursery:
            for guard in guards.values():
                nursery.start_soon(guard.check_once_started)
            await requests.run()

    services = [Service("approvals", run)]
    return Parts(services=services, middleware=[guard_call], validate=validate, api=requests)
