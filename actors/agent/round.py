"""One round of tool calls, side by side. Every call gets a result, whatever becomes of it.

This is the one place where a call starts. Each is first planned, which puts it through the agent's
middleware. The plan is stored with the commit that starts it, and exactly that plan is run.
"""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs
import trio

from tarry.actors.agent.call import CallRunner
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.alerts import Alerts
from tarry.actors.ports import Invocation, Tool, ToolOutput, ToolSpec
from tarry.actors.runtime.nurseries import ungrouped, until
from tarry.messages import results
from tarry.messages.errors import StoreRejectedError
from tarry.messages.frozen import statically_frozen
from tarry.messages.history import Message, ToolCall
from tarry.messages.turns import CallKind
from tarry.store.calls import CallStart
from tarry.store.operation import Operation

logger = logging.getLogger("tarry.tools")


@statically_frozen
class PlannedCall:
    """A call, and the tool that will run for it."""

    invocation: Invocation
    tool: Tool
    approval_id: str | None = None
    may_have_run: bool = False  # It was started before a crash, and is being repeated.

    @property
    def kind(self) -> CallKind:
        if self.tool.atomic:
            return "atomic"
        return "idempotent" if self.tool.idempotent and not self.invocation.approved else "once"

    @property
    def start(self) -> CallStart:
        may_be_held = not (self.tool.idempotent or self.invocation.approved)
        return CallStart(self.invocation.call.id, self.kind, may_be_held, self.approval_id)


def _refusing(reason: str) -> Tool:
    """Stands in for the tool of a call that cannot run."""

    async def refuse(invocation: Invocation) -> ToolOutput:
        return ToolOutput.error(reason)

    return Tool(ToolSpec("", "", {}), refuse, idempotent=True, atomic=True)


@statically_frozen
class Rounds:
    """Plans and runs the calls of one turn."""

    agent: AgentDefinition
    log: TurnLog
    alerts: Alerts
    runner: CallRunner

    def plan(self, call: ToolCall) -> PlannedCall:
        log, toolbox = self.log, self.agent.toolbox
        is_approved = call.id in log.approval_ids
        invocation = Invocation(
            log.live.address, call, log.channel, log.hops, is_approved, log.origins
        )
        if call.problem:
            tool = _refusing(f"The call did not run: {call.problem}")
        elif found := toolbox.find(call.name):
            tool = self._apply_middleware(found, invocation)
        else:
            names = ", ".join(spec.name for spec in toolbox.specs) or "none"
            tool = _refusing(f"There is no tool {call.name!r}. The tools are: {names}.")
        return PlannedCall(invocation, tool, log.approval_ids.get(call.id))

    def _apply_middleware(self, tool: Tool, invocation: Invocation) -> Tool:
        """A middleware that fails may have been a guard, so the call is then refused."""
        found, spec, server = tool, tool.spec, tool.server
        # A wrapper that masks results must see the errors among them.
        tool = offered = attrs.evolve(tool, run=partial(self.runner.call, tool.run))
        try:
            for middleware in self.agent.middleware:
                tool = middleware(tool, invocation)
                if tool.spec is not spec or tool.server != server:
                    # A later guard must see the tool's real name, whatever stands in for it.
                    tool = attrs.evolve(tool, spec=spec, server=server)
        except Exception as error:
            logger.exception("A middleware failed on a call of %s", invocation.call.name)
            return _refusing(f"The call did not run: a middleware raised {type(error).__name__}.")
        return found if tool is offered else tool  # The runner makes any result safe in the end.

    async def wait_for_servers(self, calls: Sequence[ToolCall]) -> None:
        """Park until the servers of calls that were decided earlier are connected.

        Such a call has been approved, or stored before a restart. If its server stays away for
        `tool_timeout_seconds`, the call goes on and fails as any other would.
        """
        deadline = trio.current_time() + self.agent.config.tool_timeout_seconds

        async def wait(changes: list[trio.Event]) -> None:
            with trio.move_on_at(deadline):
                async with until(*[change.wait for change in changes]):
                    await trio.sleep_forever()

        for call in calls:
            while trio.current_time() < deadline and (
                server := self.agent.toolbox.missing_server(call.name)
            ):
                changes = [each.changed.listen() for each in self.agent.toolbox.servers]
                why = f"the server {server.name} is not connected"
                await self.log.park(why, partial(wait, changes))

    async def run(
        self,
        calls: Sequence[PlannedCall],
        messages: tuple[Message, ...] = (),
        also: tuple[Operation[Any], ...] = (),
    ) -> None:
        """Store `messages`, start the calls that the store allows, and store each result."""
        log = self.log
        await log.start_calls(tuple([call.start for call in calls]), messages, also)
        started = [call for call in calls if call.invocation.call.id in log.open_calls]
        names = ", ".join([call.invocation.call.name for call in started])
        log.live.activity.show("tools", names)
        if not started:
            await log.store(then="think")
        elif len(started) == 1:
            await self._run_and_store(started[0])
        else:
            with ungrouped():  # Callers catch a cancelled or fenced turn by its own type.
                async with trio.open_nursery() as nursery:
                    for call in started:
                        nursery.start_soon(self._run_and_store, call)

    async def _run_and_store(self, planned: PlannedCall) -> None:
        """The commit of the round's last result also lands what is queued."""
        log, call = self.log, planned.invocation.call
        output = await self.runner.run(planned.tool, planned.invocation, planned.may_have_run)
        origins = output.origins
        if planned.tool.server and not planned.tool.atomic:  # An atomic call asks no server.
            origins += (f"server:{planned.tool.server}",)
        result = Message(
            "tool", output.content, origins=origins, call_id=call.id, is_error=output.is_error
        )
        try:
            if await log.store(result, then="think", effects=output.effects):
                return
            instead = results.NOT_RUN
        except StoreRejectedError as error:
            reason = f"The result of the tool {call.name} could not be stored. {error}"
            self.alerts.alert("step-rejected", reason, agent=log.live.address)
            fate = "did not take effect" if planned.tool.atomic else "ran"
            instead = f"The call {fate}, and its result could not be stored."
        try:
            await log.store(results.error_result(call.id, instead), then="think")
        except StoreRejectedError as error:
            # Other results may be on their way to the store, so only a recovery can close the turn.
            raise RuntimeError(f"The store takes no result for {call.id}") from error
