"""Running the stored jobs, and finding those whose host has gone."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import attrs
import trio

from tarry.messages.errors import StoreRejectedError
from tarry.messages.offloading import JobRecord
from tarry.messages.secrets import Secrets
from tarry.messages.status import RunningJob
from tarry.messages.writes import agent_of
from tarry.plugin import (
    Invocation,
    ModeControl,
    Reader,
    Signals,
    StopRequest,
    Tool,
    Toolbox,
    Writer,
    until,
)
from tarry.store import jobs
from tarry.store.jobs import Outcome
from tarry.store.operation import Operation

MOST_RUNNING = 200  # A host runs so many jobs at a time, and the rest wait in the store.
MOST_HOURS = 24


@attrs.frozen(kw_only=True)
class JobRunner:
    """Owns the jobs that this host has taken up. Cancelling `run` leaves their outcome unknown."""

    stop: StopRequest = attrs.Factory(lambda: StopRequest(least_seconds=0.0))
    _writer: Writer
    _reader: Reader
    _signals: Signals
    _mode: ModeControl
    _toolboxes: Mapping[str, Toolbox]
    _secrets: Secrets
    _run_id: str
    _shared: bool
    # For each job that has a task here, setting this event stops the job.
    _taken: dict[str, trio.Event] = attrs.Factory(dict)

    async def run(self) -> None:
        """When it is asked to stop, it lets the running jobs go on for as long as it may."""
        self._taken.clear()
        async with trio.open_nursery() as nursery, until(self.stop.asked.wait):
            await self._signals.watch(jobs.SIGNAL, partial(self._look, nursery))

    async def _look(self, nursery: trio.Nursery) -> None:
        stored = await self._reader.read(jobs.survey, self._run_id, shared=self._shared)
        for id, stop_asked in self._taken.items():
            if id not in stored or stored[id].owner not in (None, self._run_id):
                stop_asked.set()
        for id, job in stored.items():
            if id in self._taken or job.is_elsewhere:
                continue
            if job.owner:
                await self._writer.commit(jobs.RecoverJob(job.address, id, job.owner))
            elif len(self._taken) < MOST_RUNNING and agent_of(job.address) in self._toolboxes:
                self._taken[id] = trio.Event()
                nursery.start_soon(self._take_up, job.address, id)

    async def _take_up(self, address: str, id: str) -> None:
        stop_asked, toolbox = self._taken[id], self._toolboxes[agent_of(address)]
        async with until(stop_asked.wait, self.stop.asked.wait):
            for server in toolbox.servers:
                if server.is_starting:
                    await server.wait_started()
            await self._mode.wait_serving()
        is_wanted = not (stop_asked.is_set() or self.stop.asked.is_set())
        if is_wanted and (job := await self._writer.commit(jobs.ClaimJob(address, id))):
            if self._mode.is_serving:
                with self._mode.running(RunningJob(id, address, job.tool), stop_asked):
                    await self._run_claimed(job, toolbox.find(job.tool), stop_asked)
            else:
                await self._writer.commit(jobs.ReleaseJob(address, id))
        del self._taken[id]
        self._signals.notify(jobs.SIGNAL)

    async def _run_claimed(self, job: JobRecord, tool: Tool | None, stop_asked: trio.Event) -> None:
        if tool is None or tool.background is None:
            describe = Outcome.unknown if job.lost_runs else Outcome.not_run
            await self._end(job, describe("the agent no longer has that background tool"))
            return
        if job.lost_runs and not tool.idempotent:
            await self._end(job, Outcome.unknown("the host stopped while it ran"))
            return

        async def cut_off() -> None:
            """If the job was cancelled or erased, its row has gone, and this stores nothing."""
            with trio.move_on_after(MOST_HOURS * 3_600) as deadline:
                await stop_asked.wait()
            if tool.interruptible:  # Code on a thread goes on, and counts as running until it ends.
                work.cancel()
            why = "it was stopped, so that the host could be restarted"
            if deadline.cancelled_caught:
                why = f"it gave no result within {MOST_HOURS} hours"
            await self._end(job, Outcome.unknown(why))

        call = Invocation(job.address, job.call, job.channel, job.hops, job.approved, job.origins)
        work = trio.CancelScope()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cut_off)
            with work:
                output = await tool.background.run(call, self._secrets)
            if work.cancelled_caught:
                return
            nursery.cancel_scope.cancel()
        verdict = "failed" if output.is_error else "has finished"
        try:
            await self._end(job, Outcome(verdict, output.content, output.origins), *output.effects)
        except StoreRejectedError:
            await self._end(job, Outcome("ran, and its result could not be stored"))

    async def _end(self, job: JobRecord, outcome: Outcome, *effects: Operation[Any]) -> None:
        await self._writer.commit(jobs.EndJob(job.address, job.id, outcome, effects))
