"""Schedules and reminders as plugins."""

from tarry.messages.work import Upcoming
from tarry.plugin import Command, Parts, PluginContext, Service
from tarry.timers.reminders import Reminders
from tarry.timers.schedules import Schedule


def schedules(context: PluginContext) -> Parts:
    by_name = {}
    for name, config in context.config.schedules.items():
        context.intake.check_trigger("schedules", name, config.agent)
        by_name[name] = Schedule(
            name, config, context.intake, context.writer, context.reader, context.mode, context.now
        )

    async def upcoming() -> list[Upcoming]:
        """List the schedules, each with its next run."""
        return [await schedule.report() for schedule in by_name.values()]

    commands = [Command("schedule.list", upcoming, "read", "GET /schedules", key="schedules")]
    services = [Service(f"schedule:{name}", schedule.run) for name, schedule in by_name.items()]
    return Parts(services=services, commands=commands, api=by_name)


def reminders(context: PluginContext) -> Parts:
    agents = [name for name, agent in context.config.agents.items() if agent.reminders]
    if not agents:
        return Parts()
    actor = Reminders(context.intake, context.writer, context.reader, context.signals, context.now)
    tools = dict.fromkeys(agents, actor.tools())
    return Parts(services=[Service("reminders", actor.run)], tools=tools)
