"""Jobs and delegation as plugins."""

from tarry.messages.errors import ConfigError
from tarry.messages.offloading import Job, Task
from tarry.offloading.delegation import Delegation
from tarry.offloading.job_runner import JobRunner
from tarry.offloading.jobs import Jobs
from tarry.plugin import Caller, Command, Parts, PluginContext, Service


def jobs(context: PluginContext) -> Parts:
    api = Jobs(
        agents=context.config.agents,
        alerts=context.alerts,
        intake=context.intake,
        writer=context.writer,
        reader=context.reader,
    )
    runner = JobRunner(
        writer=context.writer,
        reader=context.reader,
        signals=context.signals,
        mode=context.mode,
        toolboxes=context.toolboxes,
        secrets=context.secrets,
        run_id=context.run_id,
        shared=context.shared,
    )

    async def listed(caller: Caller) -> list[Job]:
        """List the calls of background tools that wait or run, oldest first."""
        return await api.list(by=caller.grant)

    async def cancel(caller: Caller, id: str) -> str:
        """Stop a job. Its agent is told that it did not run, or that its outcome is unknown."""
        await api.cancel(id, by=caller.grant)
        return id

    commands = [
        Command("job.list", listed, "read", "GET /jobs", key="jobs", checks_addresses=True),
        Command(
            "job.cancel",
            cancel,
            "manage",
            "POST /jobs/{id}/cancel",
            key="cancelled",
            checks_addresses=True,
            address_of=api.address_of,
        ),
    ]
    service = Service("jobs", runner.run, stop=runner.stop)
    return Parts(services=[service], middleware=[api.defer], commands=commands, api=api)


def delegation(context: PluginContext) -> Parts:
    agents = context.config.agents
    for name, agent in agents.items():
        if unknown := [each for each in agent.may_delegate if each not in agents]:
            raise ConfigError(f"agents.{name}.may_delegate names {unknown[0]!r}, which is no agent")
    api = Delegation(
        agents=agents,
        intake=context.intake,
        writer=context.writer,
        reader=context.reader,
        signals=context.signals,
        alerts=context.alerts,
        now=context.now,
    )

    async def listed(caller: Caller) -> list[Task]:
        """List the delegated tasks that have not been answered, oldest first."""
        return await api.list(by=caller.grant)

    tools = {name: [api.tool_for(name)] for name, agent in agents.items() if agent.may_delegate}
    return Parts(
        # Tasks that an earlier config allowed are answered too, so the service always runs.
        services=[Service("tasks", api.run)],
        tools=tools,
        turn_listeners=[api.note_turn] if tools else [],
        commands=[
            Command("task.list", listed, "read", "GET /tasks", key="tasks", checks_addresses=True)
        ],
        api=api,
    )
