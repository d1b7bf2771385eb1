"""The workers of one module: starting them, choosing one for a call, and replacing them."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

import trio

from tarry.actors.alerts import Alerts
from tarry.actors.line import Line
from tarry.actors.mailbox import Signal
from tarry.actors.ports import Invocation, Tool, ToolOutput, WorkerProcess
from tarry.actors.runtime.nurseries import root_cause, until
from tarry.actors.runtime.retry import backoff_seconds
from tarry.messages import limits
from tarry.messages.errors import ConfigError
from tarry.tools.jobs import check_required, in_background
from tarry.tools.workers.protocol import VERSION, Load, LoadedTool
from tarry.tools.workers.worker import GRACE_SECONDS, Worker, WorkerDiedError

logger = logging.getLogger("tarry.tools")

MOST_RETIRED = 8  # Past this many workers that wait for their last calls, the oldest is killed.


class WorkerPool:
    """Owns the workers of one module, and the lines of its tools.

    The tools are those that the first worker has loaded. They stay so until the host restarts.
    """

    def __init__(
        self,
        module: str,
        size: int,
        folder: Path,
        open_process: Callable[[], AbstractAsyncContextManager[WorkerProcess]],
        alerts: Alerts,
        on_load: Callable[[], None],
    ) -> None:
        self.references: list[str] = []  # These are the tools to load, as "module:function".
        self.tools: dict[str, Tool] = {}
        self.finds_doubts = False  # The workers are to read the tools' source for `doubts`.
        self.doubts: list[str] = []
        self.problem: str | None = None  # This is why the latest worker could not be started.
        self._module = module
        self._size = size
        self._folder = folder
        self._open_process = open_process
        self._alerts = alerts
        self._on_load = on_load  # It is called when `tools` or `problem` has been set.
        self._workers: list[Worker] = []
        self._ready: list[Worker] = []
        self._retired: deque[trio.CancelScope] = deque()
        self._changed = Signal()

    async def run(self, closing: trio.Event) -> None:
        """Keep the workers running. Once `closing` is set, let them exit, and return."""
        async with trio.open_nursery() as nursery:
            for _ in range(self._size):
                nursery.start_soon(self._keep_one_running, nursery, closing)

    async def _keep_one_running(self, nursery: trio.Nursery, closing: trio.Event) -> None:
        idle_failures = 0  # So many workers in a row have ended before they had a call.
        while not closing.is_set():
            has_worked = await nursery.start(self._run_worker, closing)
            idle_failures = 0 if has_worked else idle_failures + 1
            if idle_failures:
                with trio.move_on_after(backoff_seconds(idle_failures, 0.1, 30)):
                    await closing.wait()

    async def _run_worker(self, closing: trio.Event, task_status: trio.TaskStatus[bool]) -> None:
        """Run one worker. It reports when another is to replace it, and if it had calls."""
        load = Load(VERSION, self.references, str(self._folder), self.finds_doubts)
        worker, stuck_tools = None, None
        try:
            with trio.CancelScope() as kill_switch:
                async with self._open_process() as process:
                    worker = Worker(process, self._note_readiness)
                    self._workers.append(worker)
                    async with until(closing.wait):
                        self._list(await worker.load(load))
                        stuck_tools = await worker.serve()
                    if stuck_tools is None:
                        await worker.close()
                    else:
                        task_status.started(True)
                        await self._retire(worker, stuck_tools, kill_switch)
        except* (ConfigError, WorkerDiedError, OSError) as errors:
            self._report(worker, root_cause(errors))
        finally:
            if worker:
                worker.give_up()
                self._workers.remove(worker)
        if stuck_tools is None:
            task_status.started(bool(worker and worker.has_worked))

    async def _retire(
        self, worker: Worker, tools: list[str], kill_switch: trio.CancelScope
    ) -> None:
        logger.warning(
            "A call of %s did not stop within %g s, so a new worker takes over %s",
            ", ".join(tools),
            GRACE_SECONDS,
            self._module,
        )
        self._retired.append(kill_switch)
        if len(self._retired) > MOST_RETIRED:
            self._retired[-MOST_RETIRED - 1].cancel()
        try:
            await worker.finish_calls()
        finally:
            self._retired.remove(kill_switch)

    def _list(self, loaded: dict[str, LoadedTool]) -> None:
        self.problem = None
        if self.tools:
            return
        for reference, tool in loaded.items():
            name = tool.spec.name
            line = Line(f"tool {name}", limits.CALLS_AT_ONCE * self._size, limits.CALLS_WAITING)
            run = partial(self._call, reference, name)
            made = Tool(tool.spec, run, tool.idempotent, line=line)
            if tool.is_background:
                made = in_background(made, partial(check_required, tool.spec))
            self.tools[reference] = made
            self.doubts += tool.doubts
        self._on_load()

    def _report(self, worker: Worker | None, error: BaseException) -> None:
        if worker and worker.has_loaded:
            tools = worker.busy_tools
            names = ", ".join(tools or [tool.spec.name for tool in self.tools.values()])
            when = f"during a call of {names}" if tools else f"between calls of {names}"
            reason = f"The worker of {self._module} {error} {when}. A new one takes its place."
            self._alerts.alert("worker-crashed", reason, data={"tools": tools})
            return
        match error:
            case ConfigError():
                problem = str(error)
            case WorkerDiedError():
                problem = f"the module {self._module!r} cannot be loaded: its import {error}"
            case _:
                problem = f"no worker can be started for the module {self._module!r}: {error}"
        if self.tools and not self.problem:
            reason = f"No new worker of {self._module} can start until this is mended: {problem}"
            self._alerts.alert("worker-failing", reason)
        self.problem = problem
        self._on_load()
        self._note_readiness()

    def _note_readiness(self) -> None:
        self._ready = [worker for worker in self._workers if worker.is_ready]
        can_answer = self._ready or self.problem
        for tool in self.tools.values():
            assert tool.line
            tool.line.pause(None if can_answer else f"no worker of {self._module} is ready")
        self._changed.notify()

    async def _call(self, reference: str, name: str, invocation: Invocation) -> ToolOutput:
        while not (ready := self._ready):
            if self.problem:
                return ToolOutput.error("The call did not run, as its code cannot be loaded now.")
            await self._changed.wait()
        worker = min(ready, key=lambda each: len(each.calls)) if len(ready) > 1 else ready[0]
        return await worker.call(reference, name, invocation)
