"""Schedules and reminders as plugins."""

from tarry.messages.work import Upcoming
from tarry.plugin import Caller, Command, Parts, PluginContext, Service
from tarry.timers.reminders import Reminders
from tarry.timers.schedules import Schedule


def schedules(context: PluginContext) -> Parts:
    by_name = {}
    for name, config in context.config.schedules.items():
        context.intake.check_trigger("schedules", name, config.agent)
        config = config.for_agent_in(context.intake.agent(config.agent).timezone)
        by_name[name] = Schedule(
            name, config, context.intake, context.writer, context.reader, context.mode, context.now
        )

    async def upcoming(caller: Caller) -> list[Upcoming]:
        """List the schedules, each with its next run."""
        return [
            await by_name[name].report()
            for name, config in context.config.schedules.items()
            if caller.grant.covers(config.agent)
        ]

    commands = [
        Command(
            "schedule.list",
            upcoming,
            "read",
            "GET /schedules",
            key="schedules",
            checks_addresses=True,
        )
    ]
    services = [Service(f"schedule:{name}", schedule.run) for name, schedule in by_name.items()]
    return Parts(services=services, commands=commands, api=by_name)


def reminders(context: PluginContext) -> Parts:
    agents = context.config.agents
    if not any(agent.reminders for agent in agents.values()):
        return Parts()
    zones = {name: agent.timezone for name, agent in agents.items()}
    actor = Reminders(
        context.intake, context.writer, context.reader, context.signals, context.now, zones
    )
    tools = {name: actor.tools(agent.timezone) for name, agent in agents.items() if agent.reminders}
    return Parts(services=[Service("reminders", actor.run)], tools=tools)
