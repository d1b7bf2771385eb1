"""Delegation: the tool that gives a task, and the service that brings its outcome back."""

from collections.abc import Callable, Mapping

import attrs

from tarry.messages.access import OWNER
from tarry.messages.config import AgentConfig
from tarry.messages.errors import TarryError
from tarry.messages.history import Message, Text
from tarry.messages.offloading import Task, TaskRecord, TaskTerms
from tarry.messages.writes import agent_of
from tarry.plugin import (
    Alerts,
    Grant,
    Intake,
    Invocation,
    Reader,
    Signals,
    Tool,
    ToolOutput,
    TurnPhase,
    Writer,
    function_tool,
)
from tarry.store import tasks
from tarry.store.atomic import Atomic
from tarry.store.task_steps import GiveTask, ReportTask

_BATCH = 50
# A child can be left with nothing to wait for though no turn ends, as when its turn is undone. So
# while any task is open, the store is read this often.
_LOOK_SECONDS = 10.0


@attrs.frozen(kw_only=True)
class Delegation:
    """`host.features.delegation`. The store owns the tasks. This gives them and reports on them."""

    _agents: Mapping[str, AgentConfig]
    _intake: Intake
    _writer: Writer
    _reader: Reader
    _signals: Signals
    _alerts: Alerts
    _now: Callable[[], float]

    async def list(self, *, by: Grant = OWNER) -> list[Task]:
        """The tasks that have not been answered, oldest first."""
        return await self._reader.read(tasks.listed, by)

    def tool_for(self, delegator: str) -> Tool:
        async def delegate(invocation: Invocation, agent: str, task: str) -> ToolOutput:
            try:
                return await self._give(invocation, agent, task)
            except _RefusedError as error:
                return ToolOutput.error(f"It was not delegated: {error}")

        delegate.__doc__ = (
            f"Give a task to another agent: {', '.join(self._agents[delegator].may_delegate)}. "
            "It starts afresh and sees only `task`, so say all that it needs. Several tasks run "
            "side by side, and the answer to each comes later as a message."
        )
        return attrs.evolve(function_tool(delegate), atomic=True)

    def note_turn(self, address: str, phase: TurnPhase) -> None:
        if phase != "started" and tasks.may_be_child(address):
            self._signals.notify(tasks.SIGNAL)

    async def run(self) -> None:
        await self._signals.watch(tasks.SIGNAL, self._look)

    async def _look(self) -> float | None:
        children, is_any_open = await self._reader.read(tasks.to_report, _BATCH)
        if children:
            await self._writer.commit(Atomic([ReportTask(child) for child in children]))
        if len(children) == _BATCH:
            return self._now()
        return self._now() + _LOOK_SECONDS if is_any_open else None

    async def _give(self, invocation: Invocation, agent: str, text: str) -> ToolOutput:
        address, hops = invocation.address, invocation.hops + 1
        config = self._agents[agent_of(address)]
        if agent not in config.may_delegate:
            raise _RefusedError(f"you may delegate only to {', '.join(config.may_delegate)}.")
        if not text.strip():
            raise _RefusedError("the task is empty.")
        if hops > config.max_hops:
            reason = f"A task for {agent} was stopped at max_hops ({config.max_hops})."
            self._alerts.alert("hop-limit", reason, agent=address)
            raise _RefusedError(
                f"agents have passed this on {invocation.hops} times, which is the limit. "
                "Answer with what you have."
            )
        root, most_open = await self._find_room(address)
        child = tasks.child_name(agent, self._intake.new_id())
        message = Message(
            "user",
            (Text(text),),
            source=f"delegator:{address}",
            hops=hops,
            origins=invocation.origins,
        )
        try:
            write = self._intake.write(child, message, id="task", wake=True)
        except TarryError as error:
            raise _RefusedError(str(error)) from None
        terms = TaskTerms(
            invocation.channel,
            hops,
            invocation.origins,
            config.max_task_tokens,
            invocation.traceparent,
        )
        task = TaskRecord(child, address, root, "open", self._now(), tokens=0, terms=terms)
        answer = (
            f"Delegated as task {child}. Its answer comes later as a message. Go on with other "
            "work, or end your turn."
        )
        return ToolOutput.of(answer, GiveTask(task, write, most_open))

    async def _find_room(self, address: str) -> tuple[str, int]:
        """The root of a task that the address would give, and how many may be open below that."""
        lineage = await self._reader.read(tasks.lineage, address)
        root = lineage[-1].root if lineage else address
        limits = self._agents.get(agent_of(root)) or self._agents[agent_of(address)]
        if lineage and lineage[0].state != "open":
            raise _RefusedError("your own task has ended.")
        if len(lineage) >= limits.max_task_depth:
            depth = limits.max_task_depth
            raise _RefusedError(f"that would pass max_task_depth ({depth}). Do it yourself.")
        if await self._reader.read(tasks.count_open, root) >= limits.max_tasks:
            raise _RefusedError(f"{limits.max_tasks} tasks are open already, which is the limit.")
        return root, limits.max_tasks


class _RefusedError(Exception):
    """A task may not be given. The text tells the model why."""
