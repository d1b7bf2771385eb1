"""Jobs as the model and people see them: asking for one, listing them, and cancelling one."""

from collections.abc import Mapping
from functools import partial

import attrs

from tarry.messages.access import OWNER
from tarry.messages.config import AgentConfig
from tarry.messages.errors import InvalidInputError, NotFoundError
from tarry.messages.offloading import Job, JobRecord
from tarry.messages.writes import agent_of
from tarry.plugin import Alerts, Grant, Intake, Invocation, Reader, Tool, ToolOutput, Writer
from tarry.store import jobs


@attrs.frozen(kw_only=True)
class Jobs:
    """`host.features.jobs`. The store owns the jobs, and `JobRunner` runs them."""

    _agents: Mapping[str, AgentConfig]
    _alerts: Alerts
    _intake: Intake
    _writer: Writer
    _reader: Reader

    async def list(self, *, by: Grant = OWNER) -> list[Job]:
        """The jobs that wait or run, oldest first."""
        return await self._reader.read(jobs.listed, by)

    async def cancel(self, id: str, *, by: Grant = OWNER) -> None:
        """Stop a job, and tell its agent. Raises `NotFoundError` if it has ended."""
        address = await self.address_of(id)
        missing = NotFoundError(f"There is no job {id!r}. It may have ended.")
        if address is None or not by.covers(address):
            raise missing
        if not await self._writer.commit_soon(jobs.CancelJob(address, id)):
            raise missing

    async def address_of(self, id: str) -> str | None:
        return await self._reader.read(jobs.address_of, id) if id.isprintable() else None

    def defer(self, tool: Tool, invocation: Invocation) -> Tool:
        """The middleware: a call of a background tool stores a job, and does nothing else."""
        if tool.background is None:
            return tool
        run = partial(self._add, tool)
        # A second run of the call would be a second job, so the call is not idempotent.
        return attrs.evolve(
            tool, run=run, idempotent=False, atomic=True, interruptible=True, line=None
        )

    async def _add(self, tool: Tool, invocation: Invocation) -> ToolOutput:
        assert tool.background
        try:
            tool.background.check(invocation)
        except InvalidInputError as error:
            return ToolOutput.error(f"The tool did not run, as its arguments are wrong: {error}")
        max_hops = self._agents[agent_of(invocation.address)].max_hops
        if invocation.hops >= max_hops:
            reason = f"A job of {tool.spec.name} was stopped at max_hops ({max_hops})."
            self._alerts.alert("hop-limit", reason, agent=invocation.address)
            return ToolOutput.error(
                f"The call did not run, as {invocation.hops} jobs, tasks or messages have led from "
                "one to the next, which is the limit. Answer with what you have."
            )
        if why := await self._reader.read(jobs.why_no_room, invocation.address):
            return ToolOutput.error(f"The call did not run, as {why}.")
        job = JobRecord(
            id=self._intake.new_short_id(),
            address=invocation.address,
            tool=tool.spec.name,
            call=invocation.call,
            channel=invocation.channel,
            hops=invocation.hops,
            origins=invocation.origins,
            approved=invocation.approved,
            may_repeat=tool.idempotent and not invocation.approved,
            traceparent=invocation.traceparent,
        )
        text = (
            f"It runs in the background as job {job.id}. Its result comes later as a message. "
            "Do not call it again to check: go on with other work, or end your turn."
        )
        return ToolOutput.of(text, jobs.AddJob(job))
